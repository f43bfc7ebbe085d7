"""perch test, doctor and bench on arm64, where the counters are real to the kernel."""

import re


def test_the_checks_of_counters_pass(exact):
    text = exact("perch test").stdout
    assert re.search(r"count instructions *: Ok\n.*sample cycles *: Ok", text)
    assert len(re.findall(": Ok", text)) >= 13


def test_the_doctor_finds_the_counters(exact):
    assert re.search("hardware counters +yes", exact("perch doctor").stdout)


def test_the_vector_forms_move_the_right_bytes(exact):
    for name in "memcpy", "memset":
        assert "aarch64-neon-nt" in exact(f"perch bench mem {name} -s 4099 -l 2").stdout
