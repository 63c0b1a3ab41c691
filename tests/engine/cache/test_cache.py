import asyncio
import pickle
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import ctxflow
from ctxflow.errors import ModelError
from support import command
from support.scripted_models import TimedModels
from support.virtual_time import now, virtually


@pytest.fixture
def calls():
    made = []

    @ctxflow.producer
    async def counter(seconds: float = 0, key="", fail_on: int = 0):
        made.append(key)
        number = len(made)
        await asyncio.sleep(seconds)
        if number == fail_on:
            raise RuntimeError("scripted failure")
        return number

    return made


@pytest.fixture
def timeline(load, calls):
    """Run a flow at given virtual times; return each (output, slot status, seconds taken)."""

    def timeline(slot, *times):
        flow = load(f"slots: {{a: {{use: counter, {slot}}}}}\noutput: '{{{{ slots.a }}}}'")
        TimedModels()

        async def at(when):
            await asyncio.sleep(when)
            result = await flow.arun()
            return result.output, result.to_dict()["slots"]["a"]["status"], round(now() - when, 3)

        async def main():
            return await asyncio.gather(*map(at, times))

        return virtually(main())

    return timeline


def test_a_value_is_fresh_then_stale_and_refreshed_in_the_background_then_expired(timeline):
    assert timeline(
        "with: {seconds: 1}, cache: {ttl: 10s, stale: 60s}", 0, 5, 20, 20.5, 22, 200
    ) == [
        (1, "filled", 1),
        (1, "filled", 0),
        (1, "stale", 0),
        (1, "stale", 0),
        (2, "filled", 0),
        (3, "filled", 1),
    ]


def test_a_failed_refresh_keeps_the_stale_value_and_says_so(timeline, caplog):
    results = timeline("with: {fail_on: 2}, cache: {ttl: 10s, stale: 60s}", 0, 20, 21, 22)
    assert [output for output, _, _ in results] == [1, 1, 1, 3]
    assert "slot `a` is still stale: its refresh failed" in caplog.text


def test_failures_are_not_cached(timeline):
    assert timeline("with: {fail_on: 1}, cache: true", 0, 1) == [
        (None, "failed", 0),
        (2, "filled", 0),
    ]


def test_runs_that_want_the_same_key_share_one_computation(timeline):
    assert timeline("with: {seconds: 3}, cache: true", 0, 1) == [(1, "filled", 3), (1, "filled", 2)]


def test_a_late_cacheable_slot_finishes_for_the_next_run(timeline):
    results = timeline("with: {seconds: 3}, required: false, cache: true", 0, 5)
    assert results == [(None, "late", 0), (1, "filled", 0)]


def test_cancelling_the_run_that_began_a_computation_does_not_end_it(load, calls):
    flow = load(
        "{slots: {a: {use: counter, with: {seconds: 3}, cache: true}}, output: '{{ slots.a }}'}"
    )

    async def main():
        first, second = asyncio.create_task(flow.arun()), asyncio.create_task(flow.arun())
        await asyncio.sleep(1)
        first.cancel()
        return (await second).output, now()

    assert virtually(main()) == (1, 3)


def test_a_chain_of_cached_values_is_in_place_before_a_step_that_does_not_wait(load, calls):
    flow = load("""
        steps:
          first: {prompt: q}
          second: {prompt: "{{ steps.first }} {{ slots.b }}"}
        slots:
          b: {use: counter, with: {seconds: 1, key: "{{ slots.a }}"}, required: false, cache: true}
          a:
            use: counter
            with: {seconds: 1, key: "{{ steps.first }}"}
            required: false
            cache: true
    """)

    async def main():
        outputs = []
        for _ in range(3):
            outputs.append((await flow.arun(model="echo")).output)
            await asyncio.sleep(5)
        return outputs

    assert virtually(main()) == ["q ", "q ", "q 2"]


@pytest.mark.parametrize(
    ("scope", "outputs"),
    [("shared", [1, 1, 1, 1, 1, 1]), ("user", [1, 1, 1, 2, 1, 1]), ("session", [1, 1, 2, 3, 4, 5])],
)
def test_scope_decides_who_shares_a_value(load, calls, scope, outputs):
    flow = load(
        f"slots: {{a: {{use: counter, cache: {{scope: {scope}}}}}}}\noutput: '{{{{ slots.a }}}}'"
    )
    callers = [("u", "1"), ("u", "1"), ("u", "2"), ("v", "1"), ("u", None), ("u", None)]
    assert [flow.run(user=user, session=session).output for user, session in callers] == outputs


def test_a_producer_with_the_run_context_is_cached_by_session(load):
    @ctxflow.producer
    def whose(context: ctxflow.RunContext):
        return context.session

    flow = load("{slots: {a: {use: whose, cache: true}}, output: '{{ slots.a }}'}")
    reports = [flow.run(session=each).to_dict() for each in "aba"]
    found = [(report["output"], report["slots"]["a"]["cached"]) for report in reports]
    assert found == [("a", False), ("b", False), ("a", True)]


PLUGIN = """
    from pathlib import Path
    import ctxflow, {helper}

    @ctxflow.producer
    def reader(folder: Path, name: str, other: list):
        with open("log.txt", "a") as log:
            log.write("x")
        Path("log.txt").read_text()
        return [Path(name).read_text(), Path("fixed.txt").read_text(), *Path("listed").glob("*")]
"""


@pytest.mark.parametrize(
    "edited",
    [
        "plugin.py",
        "helper_of_plugin.py",
        "folder/deep/a.txt",
        "folder/new.txt",
        "listed/new.txt",
        "input.txt",
        "named.txt",
        "fixed.txt",
    ],
)
def test_editing_the_plugins_code_or_a_file_it_reads_is_a_miss(write, load, tmp_path, edited):
    write("plugin.py", PLUGIN.format(helper="helper_of_plugin"))
    for name in (
        "listed/a.txt",
        "input.txt",
        "helper_of_plugin.py",
        "folder/deep/a.txt",
        "named.txt",
        "fixed.txt",
    ):
        write(name, "1\n")
    text = """
        plugins: [plugin.py]
        inputs: {file: {type: file, default: input.txt}}
        slots:
          a:
            use: reader
            with: {folder: folder, name: named.txt, other: ["{{ inputs.file }}"]}
            cache: true
        output: "{{ slots.a }}"
    """

    def was_cached():
        return load(text).run().to_dict()["slots"]["a"]["cached"]

    assert [was_cached(), was_cached()] == [False, True]
    with (tmp_path / edited).open("a") as file:
        file.write("2\n")
    assert [was_cached(), was_cached()] == [False, True]


def test_text_fields_line_ends_and_warnings_survive_the_cache(load):
    @ctxflow.producer
    def rich():
        ctxflow.warn("left some out")
        return ctxflow.Text(
            "一\r\n" * 40_000, rows=[{"text": 1, "mapping": ctxflow.Text("t", n=2)}]
        )

    flow = load("""
        slots: {a: {use: rich, cache: true}}
        output: {text: "{{ slots.a }}", n: "{{ slots.a.rows[0].mapping.n }}"}
    """)
    first, second = flow.run(), flow.run().to_dict()
    assert second["slots"]["a"]["cached"]
    assert second["output"] == first.output == {"text": "一\r\n" * 40_000, "n": 2}
    assert second["notices"] == ["slot `a`: left some out"]


def test_a_steps_key_is_its_model_and_messages_and_a_fallbacks_reply_is_not_kept(load):
    flow = load("""
        inputs: {q: {}}
        models: {default: {fallbacks: [test/2]}}
        steps: {s: {prompt: "{{ inputs.q }}", cache: true}}
    """)
    models = TimedModels(faults={"test/3": [ModelError("down")]})

    async def main():
        await asyncio.gather(*(flow.arun({"q": "a"}, model="test/1") for _ in range(3)))
        for q, model in (("a", 1), ("b", 1), ("a", 3), ("a", 3), ("a", 3)):
            last = await flow.arun({"q": q}, model=f"test/{model}")
        return last.to_dict()

    last = virtually(main())
    assert [f"{name[-1]}{text}" for _, name, text in models.calls] == ["1a", "1b", "3a", "2a", "3a"]
    assert (last["output"], last["steps"]["s"]["cached"], last["usage"]["input_tokens"]) == (
        "a",
        True,
        0,
    )


CACHED = "{slots: {a: {use: counter, with: {seconds: 0.1}, cache: true}}, output: '{{ slots.a }}'}"


def test_blocking_runs_on_many_threads_share_a_computation(load, calls):
    flow = load(CACHED)
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(lambda _: flow.run().output, range(8))) == {1}


def test_processes_share_a_computation_and_finish_a_refresh_before_exit(write, tmp_path):
    write(
        "slow.py",
        """
        import time, ctxflow

        @ctxflow.producer
        def slow():
            with open("calls", "a+") as log:
                log.write("x")
                log.flush()
                time.sleep(1)
                return log.tell()
        """,
    )
    text = "plugins: [slow.py]\nslots: {a: {use: slow, cache: {%s}}}\noutput: '{{ slots.a }}'"
    flow = write("flow.yaml", text % "ttl: 1h")
    processes = [command.start("run", flow) for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == ["1\n"] * 3
    assert command.ctxflow("run", write("stale.yaml", text % "ttl: 0, stale: 1h")).stdout == "1\n"
    assert command.ctxflow("run", flow).stdout == "2\n"


def test_the_cache_is_private_and_never_unpickles(load, calls, tmp_path):
    flow = load(CACHED)
    flow.run()
    home = tmp_path / "home"
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in (home, *home.rglob("*")))

    class Planted:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    with closing(sqlite3.connect(home / "cache/cache.db")) as database, database:
        database.execute("UPDATE Cache SET mode = 4, value = ?", [pickle.dumps(Planted())])
    assert flow.run().output == 2
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("obstacle", ["home", "home/cache/cache.db"])
def test_a_run_goes_on_without_an_unusable_cache(load, write, calls, obstacle):
    write(obstacle, "neither a folder nor a database" * 100)
    report = load(CACHED).run().to_dict()
    assert report["output"] == 1
    assert "running without the cache" in report["notices"][0]


def test_a_run_goes_on_without_a_locked_cache(load, calls, tmp_path):
    (tmp_path / "home/cache").mkdir(parents=True)
    with closing(sqlite3.connect(tmp_path / "home/cache/cache.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        report = load(CACHED).run().to_dict()
    assert (report["output"], "it is locked" in report["notices"][0]) == (1, True)


def test_what_a_producer_makes_without_its_model_in_a_dry_run_is_not_kept(load):
    @ctxflow.producer
    async def summary(context: ctxflow.RunContext):
        try:
            return await context.complete("good")
        except ctxflow.CtxflowError:
            return "degraded"

    flow = load("{slots: {a: {use: summary, cache: true}}, output: '{{ slots.a }}'}")
    flow.run(model="echo", dry_run=True)
    assert flow.run(model="echo").output == "good"


def test_a_cached_optional_step_is_in_place_for_a_reader_that_does_not_wait(load):
    flow = load("{steps: {s: {prompt: x, cache: true, required: false, wait: 5s}}}")
    assert flow.run(model="echo").output == "x"
    hasty = load("{steps: {s: {prompt: x, cache: true, required: false}}, output: '{{ steps.s }}'}")
    assert hasty.run(model="echo").output == "x"


def test_a_refresh_and_a_step_with_the_same_key_do_not_deadlock_on_the_model(load):
    flow = load("""
        models: {default: {model: test/1, concurrency: 1}}
        steps:
          a: {prompt: x, cache: {ttl: 1s, stale: 1h}, retry: 1}
          b: {prompt: x, cache: {ttl: 1s}}
    """)
    TimedModels()

    async def main():
        await flow.arun()
        await asyncio.sleep(10 - now())
        return (await flow.arun()).output, now() <= 12

    assert virtually(main()) == ("x", True)
