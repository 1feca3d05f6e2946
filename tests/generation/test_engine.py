"""Callers on any thread or event loop share an engine, and none harms another."""

import asyncio
import gc
import io
import multiprocessing
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import constrain
from constrain.generation import job
from constrain.generation.engine import loop_of
from tests.support.answer_models import counted_passes, small_model, small_tokenizer
from tests.support.architectures import tiny
from tests.support.models import BUNDLED, REVIEW
from tests.support.serving import held, wait_until

ENDLESS = {"schema": constrain.Regex("[a-z]{1900}"), "max_new_tokens": 1900}
YES = {"schema": constrain.Regex("yes"), "max_new_tokens": 9}
OPTIONS = [
    {},
    {"do_sample": True, "top_k": 0},
    {"do_sample": True, "top_k": 5, "temperature": 2.0, "num_return_sequences": 2},
    {"do_sample": True, "top_k": 0, "top_p": 0.8, "repetition_penalty": 1.3},
    {"do_sample": True, "typical_p": 0.7, "no_repeat_ngram_size": 5, "canonical_tokens": False},
    {"stop_strings": ["q"], "draft": False},
    {"num_beams": 2},
]


def engine_for(model=None, **options):
    return constrain.Engine(model or small_model(), small_tokenizer(), **options)


def task(index):
    schemas = [REVIEW, BUNDLED["product"], None, constrain.Regex("[a-z]{20}=ok")]
    prompts = [f"The same long beginning for all, and then {index * 7**index}:", "Go"]
    options = {"max_new_tokens": 70, "on_limit": "accept", "seed": index}
    return prompts[: 1 + index % 2], schemas[index % 4], options | OPTIONS[index % len(OPTIONS)]


def outline(results):
    return [(result.text, result.forced, str(result.error)) for result in results]


@pytest.mark.parametrize("cache_tokens", [None, 400])
def test_64_threads_get_their_sequential_results(cache_tokens):
    """The small cache has rows evicted, and read again."""

    def ask(run, index):
        prompts, schema, options = task(index)
        return outline(run(prompts, schema, **options))

    with engine_for(slots=16, cache_tokens=cache_tokens) as engine, ThreadPoolExecutor(64) as pool:
        together = list(pool.map(lambda index: ask(engine.generate, index), range(64)))

    def alone(*arguments, **options):
        return constrain.generate(small_model(), small_tokenizer(), *arguments, **options)

    assert together == [ask(alone, index) for index in range(64)]


@pytest.mark.parametrize("kind", ["llama", "lfm2"])
def test_16_threads_need_under_a_third_of_the_passes(kind):
    def ask(index):
        return engine.generate(f"Review {index:02}:", REVIEW, max_new_tokens=70, on_limit="accept")

    with engine_for(tiny(kind)) as engine, ThreadPoolExecutor(16) as pool:
        with counted_passes(tiny(kind)) as in_turn:
            expected = list(map(ask, range(16)))
        with counted_passes(tiny(kind)) as shared:
            assert list(pool.map(ask, range(16))) == expected
    assert len(shared) < len(in_turn) / 3


def test_a_finished_row_s_place_goes_to_the_next_prompt():
    schemas = [constrain.Regex("[a-z]{60}"), *[constrain.Regex("[a-z]{4}")] * 12]
    with engine_for(slots=2) as engine, counted_passes(small_model()) as passes:
        engine.generate(["a\n"] * 13, schemas, max_new_tokens=60, draft=False)
    assert len(passes) <= 65


@pytest.mark.parametrize("kind", ["llama", "lfm2"])
def test_a_small_call_does_not_wait_for_a_large_one(kind):
    with ThreadPoolExecutor() as pool, engine_for(tiny(kind), slots=2) as engine:
        with counted_passes(tiny(kind)) as passes:
            large = pool.submit(engine.generate, ["a\n"] * 9, **ENDLESS)
            wait_until(lambda: passes)
        assert engine.generate("b\n", **YES)[0].value == "yes"
        assert not large.done()
    with pytest.raises(RuntimeError, match="closed"):
        large.result()
    with pytest.raises(RuntimeError, match="closed"):
        engine.generate("b\n", **YES)


def test_a_beginning_that_the_cache_holds_is_not_read_again():
    read, embeddings = [], small_model().get_input_embeddings()
    with engine_for() as engine:
        with embeddings.register_forward_pre_hook(lambda _, ids: read.append(ids[0].numel())):
            engine.generate(["x" * 320 + f"{index}\n" for index in range(4)], **YES)
            assert sum(read) < 360
            engine.generate("x" * 320 + "again\n", **YES)
        assert sum(read) < 380


def test_rows_that_share_most_of_the_cache_run_together():
    prompts = ["x" * 600 + f"{index}\n" for index in range(4)]
    with engine_for(cache_tokens=1000) as engine, counted_passes(small_model()) as passes:
        engine.generate(prompts, constrain.Regex("[a-z]{30}"), max_new_tokens=30, draft=False)
    assert len(passes) < 45


def test_a_call_on_the_cache_of_transformers_holds_up_no_other():
    with ThreadPoolExecutor() as pool, engine_for() as engine:
        with counted_passes(small_model()) as passes:
            large = pool.submit(engine.generate, "a\n", cache_implementation="dynamic", **ENDLESS)
            wait_until(lambda: passes)
        assert engine.generate("b\n", **YES)[0].value == "yes"
        assert not large.done()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_engine_says_that_it_does_not_survive_a_fork():
    def child():
        with pytest.raises(RuntimeError, match="fork"):
            engine.generate("b\n", **YES)

    with engine_for() as engine:
        (process := multiprocessing.get_context("fork").Process(target=child, daemon=True)).start()
        process.join(60)
    assert process.exitcode == 0


def test_a_long_prompt_is_read_in_pieces_and_a_row_may_outgrow_the_cache():
    prompts, schema = ["abcdefg " * 160 + "\n", "b\n"], constrain.Regex("[a-z]{90}")
    expected = constrain.generate(
        small_model(), small_tokenizer(), prompts, schema, use_cache=False
    )
    for cache_tokens in (None, 64):
        with engine_for(cache_tokens=cache_tokens) as engine:
            assert engine.generate(prompts, schema) == expected


def test_coroutines_on_several_event_loops():
    async def ask(index):
        prompts, schema, options = task(index)
        return outline(await engine.agenerate(prompts, schema, **options))

    async def several(first):
        return await asyncio.gather(*map(ask, range(first, first + 7)))

    with engine_for() as engine, ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda first: asyncio.run(several(first)), (0, 7))
        tasks = map(task, range(14))
        assert first + second == [outline(engine.generate(*one[:2], **one[2])) for one in tasks]


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}])
def test_a_cancelled_call_frees_its_places(options):
    async def main():
        endless = asyncio.create_task(engine.agenerate(["a\n"] * 3, **ENDLESS, **options))
        await asyncio.to_thread(wait_until, lambda: passes)
        endless.cancel()
        return await engine.agenerate("b\n", **YES)

    threads = threading.active_count()
    with engine_for(slots=1) as engine, counted_passes(small_model()) as passes:
        assert asyncio.run(main())[0].value == "yes"
        wait_until(lambda: loop_of(engine).pass_began is None)
    wait_until(lambda: threading.active_count() <= threads)
    assert len(passes) < 1000


@pytest.mark.parametrize("options", [{}, {"prompt_lookup_num_tokens": 2}])
def test_streams_and_classify_are_those_of_the_functions(options):
    async def collected():
        return [value async for value in engine.astream("Go", REVIEW, **options)]

    model, source = small_model(), small_tokenizer()
    options = options | {"max_new_tokens": 60, "on_limit": "accept"}
    expected = list(constrain.stream(model, source, "Go", REVIEW, **options))
    with engine_for() as engine:
        assert list(engine.stream("Go", REVIEW, **options)) == asyncio.run(collected()) == expected
        assert engine.classify("So:", ["ab", "c"]) == constrain.classify(
            model, source, "So:", ["ab", "c"]
        )
    assert len(expected) > 3


def test_a_stream_that_is_left_frees_its_place():
    async def leave():
        async for _ in engine.astream("a\n", **ENDLESS):
            break

    with engine_for(slots=1) as engine, counted_passes(small_model()) as passes:
        next(engine.stream("a\n", **ENDLESS))
        asyncio.run(leave())
        assert engine.generate("b\n", **YES)[0].value == "yes"
    assert len(passes) < 1900


def crash(*arguments):
    raise ZeroDivisionError


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"logits_processor": [lambda tokens, scores: crash()]}, ZeroDivisionError),
        ({"logits_processor": [lambda tokens, scores: scores[:, :5]]}, RuntimeError),
        ({"logits_processor": [lambda tokens, scores: None]}, AttributeError),
        ({"stopping_criteria": [crash]}, ZeroDivisionError),
        ({"streamer": type("Streamer", (), {"put": crash})()}, ZeroDivisionError),
        ({"misspelt": 1}, ValueError),
    ],
)
def test_a_caller_s_own_code_fails_only_its_call(options, error):
    healthy = {"prompts": "a\n", "schema": constrain.Regex("[a-z]{200}")}
    with engine_for() as engine, ThreadPoolExecutor() as pool:
        other = pool.submit(engine.generate, **healthy)
        with pytest.raises(error):
            engine.generate("b\n", **YES, **options)
        assert other.result() == engine.generate(**healthy)


def test_an_engine_cannot_wait_for_itself():
    with engine_for() as engine, pytest.raises(RuntimeError, match="own callbacks"):
        engine.generate("a", **YES, stopping_criteria=[lambda *_: engine.generate("b", **YES)])


@pytest.mark.parametrize("kind", ["llama", "lfm2"])
@pytest.mark.parametrize("fault", ["error", "NaN"])
def test_a_prompt_that_breaks_the_model_harms_no_other(kind, fault):
    model, [poison] = tiny(kind), small_tokenizer().encode("#")

    def spoil(module, inputs, output):
        if fault == "error" and (inputs[0] == poison).any():
            raise torch.OutOfMemoryError
        return output.where(inputs[0][..., None] != poison, torch.nan)

    def ask(prompt):
        return engine.generate(prompt, constrain.Regex("[a-z]{30}"))

    prompts = ["a" * 20 + "\n", "a" * 20 + "#\n", "b\n", "c" * 40 + "\n"]
    with engine_for(model) as engine, ThreadPoolExecutor() as pool:
        expected = list(map(ask, prompts))
        with model.get_input_embeddings().register_forward_hook(spoil):
            with pytest.warns(UserWarning) if fault == "NaN" else pytest.raises(RuntimeError):
                with counted_passes(model) as passes, held(model):
                    calls = [pool.submit(ask, prompts[0])]
                    wait_until(lambda: passes)
                    calls += [pool.submit(ask, prompt) for prompt in prompts[1:]]
                    wait_until(lambda: len(loop_of(engine)._arrivals) == 3)
                calls[1].result()
            assert [calls[index].result() for index in (0, 2, 3)] == expected[:1] + expected[2:]
        assert list(map(ask, prompts)) == expected


def test_memory_beside_the_results_does_not_grow_with_the_prompts():
    def passing_peak(count):
        prompts = [f"Prompt {index}\n" for index in range(count)]
        tracemalloc.start()
        results = engine.generate(prompts, constrain.Regex("[a-z]{6}"))
        gc.collect()
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert [result.prompt_index for result in results] == list(range(count))
        return peak - kept

    with engine_for(slots=8) as engine:
        passing_peak(8)
        assert passing_peak(400) < passing_peak(40) + 360 * 1500


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_work_has_a_progress_bar_on_a_terminal(is_terminal, monkeypatch):
    errors = io.StringIO()
    errors.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", errors)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(job, "_SECONDS_BEFORE_PROGRESS", 0)

    constrain.generate(small_model(), small_tokenizer(), ["a"] * 3, **YES)

    assert ("3/3" in errors.getvalue()) is is_terminal is bool(errors.getvalue())


def test_an_engine_that_is_dropped_ends_its_thread():
    threads = threading.active_count()
    assert engine_for().generate([], bool) == []
    gc.collect()
    assert threading.active_count() <= threads


@pytest.mark.parametrize("options", [{"slots": 0}, {"slots": 2.5}, {"cache_tokens": -1}])
def test_bad_sizes_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        engine_for(**options)
