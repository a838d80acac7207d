"""`SamplingMiddleware` gives any ASGI app the layers, limits and notices of `llmprof serve`."""

from llmprofiles.base.errors import missing_extra

try:
    import starlette  # noqa: F401
except ModuleNotFoundError as error:
    raise missing_extra("the middleware", "serve", error.name) from error

from llmprofiles.asgi.middleware import SamplingMiddleware

__all__ = ["SamplingMiddleware"]
