"""llama-cpp-python's own server, with profiles and limits.

    pip install 'llama-cpp-python[server]'
    LLMPROF_MODEL=model.gguf uvicorn llama_cpp_server:app --app-dir examples

LLMPROF_* variables, such as LLMPROF_PROFILE and LLMPROF_N_PREDICT, configure it.
"""

from llama_cpp.server.app import create_app
from llama_cpp.server.settings import ModelSettings, ServerSettings

from llmprofiles import Resolver
from llmprofiles.asgi import SamplingMiddleware

runtime = Resolver.load().runtime
model = ModelSettings(
    model=runtime.model,
    model_alias="local",
    n_ctx=runtime.n_ctx,
    n_batch=runtime.n_batch,
    n_threads=runtime.n_threads,
    n_threads_batch=runtime.n_threads,
    n_gpu_layers=runtime.n_gpu_layers,
    verbose=False,
)
app = create_app(server_settings=ServerSettings(), model_settings=[model])
app.add_middleware(SamplingMiddleware, kind="llama-cpp-python", offer=["creative", "precise"])
