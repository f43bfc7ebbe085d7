#!/usr/bin/env bash
# Fills the current folder with a fuzz target's first inputs. They are made here, so that no
# binary file is committed. Usage: seeds.sh NAME    PERCH names the program.
set -euo pipefail
root=$(dirname "$(dirname "$(dirname "$(realpath "$0")")")")

# Usage: elf NAME [FLAG...]
elf() {
	gcc -O2 -g -pthread "$root/tests/workloads/truth.c" -o "$@"
}

recordings() {
	local record=(perf record -q -N -e cpu-clock:u -F 10000)
	"${record[@]}" -o plain true
	"${record[@]}" -z --call-graph dwarf,512 -o compressed true
	"${record[@]}" -e page-faults:u -d -o - true >pipe
	if [ -d "$root/../shared/corpus" ]; then
		find "$root/../shared/corpus/" -name '*.data' -size -32k -exec cp {} . \;
	fi
}

case $1 in
text) printf '\xef\xbb\xbf0x1f 12\r\n\ncaf\xc3\xa9\n' >words ;;
cfi | elf | module | source)
	elf plain
	elf compressed -gz -fno-asynchronous-unwind-tables ;;
demangle)
	printf '%s' _ZNSt6vectorIiSaIiEE12emplace_backIJRKiEEERiDpOT_@plt >cplusplus
	printf '%s' _ZN4core3fmt5write17h0123456789abcdefE >legacy
	printf '%s' _RINvMNtCs1234_4core3fmtNtB3_9Formatter3padFG_RL0_hEuE >rust ;;
features | reader | recording) recordings ;;
*) echo "seeds.sh: $1 has no seeds, and starts from nothing" >&2 ;;
esac
