"""OCaml's and D's names, against perf and binutils."""

from harness import run
from probes import mapping, sample
from test_names import addresses, ask, code_sections, place

OCAML = ["camlStdlib__list__map_233", "camlStdlib__List__fold_left_275", "camlM__$2b$2b$2b_81",
         "caml_apply2"]
D = ["_D4core6memory2GC6mallocFNaNbmkxC8TypeInfoZPv", "_D3app__T5twiceTiZQjFiZi"]


def records_of(build, names):
    source = "".join(f'void f{i}(void) __asm__("{name}"); void f{i}(void) {{}}\n'
                     for i, name in enumerate(names))
    program = build(source + "int main(void) {}", "-fno-ipa-icf")
    return [mapping(program)] + [sample(place(code_sections(program), addresses(program)[name]))
                                 for name in names]


def test_ocaml_s_names_are_perf_s(perch, perf, build):
    records = records_of(build, OCAML)
    names, _ = ask(perch, records)
    assert names == ask(perf, records)[0] and names[0] == "Stdlib.list.map_233"
    assert ask(perch, records, "--no-demangle")[0] == OCAML


def test_d_s_names_are_those_of_binutils_without_parameters(perch, build):
    whole = run("c++filt", "-s", "dlang", *D).stdout.splitlines()
    names, _ = ask(perch, records_of(build, D))
    assert names == ["core.memory.GC.malloc", "app.twice!(int).twice"]
    assert all(theirs.startswith(f"{ours}(") for ours, theirs in zip(names, whole, strict=True))
