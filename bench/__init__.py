"""perch's benchmarks. See `python3 -m bench --help`."""
