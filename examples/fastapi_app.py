"""A server of your own, whose route knows nothing of defaults or limits.

    uvicorn fastapi_app:app --app-dir examples

LLMPROF_* variables, such as LLMPROF_MODEL and LLMPROF_PROFILE, configure it.
"""

import threading
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel

from llmprofiles import ConfigError, Resolver
from llmprofiles.asgi import SamplingMiddleware
from llmprofiles.engine import Runner


@asynccontextmanager
async def lifespan(app: FastAPI):
    with Runner(Resolver.load().runtime) as runner:
        yield {"runner": runner, "turn": threading.Lock()}


app = FastAPI(lifespan=lifespan)
app.add_middleware(
    SamplingMiddleware,
    offer=["creative", "precise"],
    limits={"n_predict": {"max": 64}},
    paths={"/ask": "text"},
)


class Question(BaseModel):
    prompt: str
    temperature: float = 1.0  # This default never applies: the middleware always sends a value.


@app.post("/ask")
def ask(question: Question, request: Request):
    messages = [{"role": "user", "content": question.prompt}]
    with request.state.turn:
        try:
            generation = request.state.runner.generate(messages, request.state.resolution).wait()
        except ConfigError as error:
            raise HTTPException(400, str(error)) from None
    return {
        "answer": generation.text,
        "tokens": len(generation.tokens),
        "temperature": question.temperature,
    }
