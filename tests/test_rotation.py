"""The memory key is changed under load, without a restart."""

import itertools

from operating import load, soon, watched_upstream
from programs import toolgate
from stores import KEY, NEW_KEY, collection


def add(notes, *ids):
    notes.add(list(ids), [[1.0, 2.0]] * len(ids), documents=[f"Berth {it} is free." for it in ids])


def key_ids(raw, ids=None):
    """Rotating adds a tag beside the old one."""
    return {tag.split(".")[1] for it in raw.get(ids)["metadatas"] for tag in it.values()}


def test_a_key_is_rotated_with_no_request_and_no_record_lost(chroma, tmp_path):
    file = tmp_path / "keys"
    file.write_text(f"{KEY}\n")
    env = {"TOOLGATE_MEMORY_KEYS_FILE": str(file)}
    options = ["--protocol", "chroma", "--max-tier", 2]

    def memory(notes, *command, env):
        store = ["--upstream", chroma.url, "--collection", notes.name]
        done = toolgate("memory", *command, *store, env=env)
        assert done.returncode == 0, done.stderr

    with watched_upstream(tmp_path, chroma.url, *options, env=env) as gate:
        notes, written, numbers = collection(gate), [f"a{n}" for n in range(20)], itertools.count()
        raw, writer, reader = (collection(it, notes.name) for it in (chroma, gate, gate))
        add(notes, *written)
        # One record under each key alone shows which keys are in force.
        old, new = collection(gate), collection(gate)
        add(old, "old")
        add(collection(chroma, new.name), "new")
        memory(new, "enrol", "--max-tier", 2, env={"TOOLGATE_MEMORY_KEYS": NEW_KEY})
        assert new.get()["ids"] == []

        def write():
            id = f"b{next(numbers)}"
            add(writer, id)
            written.append(id)

        def read():
            wanted = written[:10] + written[-10:]
            assert sorted(reader.get(wanted)["ids"]) == sorted(wanted)

        with load(write, read) as go_on:
            file.write_text(f"{KEY}\n{NEW_KEY}\n")
            soon(lambda: new.get()["ids"] == ["new"])
            go_on()
            assert key_ids(raw) == {"old"}

            file.write_text(f"{NEW_KEY}\n{KEY}\n")
            soon(lambda: key_ids(raw, written[-1:]) == {"new"})
            go_on()
            memory(notes, "rotate", env=env)

            file.write_text(f"{NEW_KEY[:-1]}\n")
            soon(lambda: "a change was not applied" in gate.log())
            go_on()
            assert old.get()["ids"] == ["old"]

            file.write_text(f"{NEW_KEY}\n")
            soon(lambda: old.get()["ids"] == [])

        assert sorted(notes.get()["ids"]) == sorted(written)
        assert not any(key.split(":")[1][:32] in gate.log() for key in (KEY, NEW_KEY))
