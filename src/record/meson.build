sources += files(
  'chains.c',
  'names.c',
  'output.c',
  'recorder.c',
  'store.c',
  'syscall_capture.c',
  'offcpu/offcpu.c',
  'offcpu/offcpu_accounting.c',
  'offcpu/sleep_poller.c',
  'offcpu/thread_time.c',
)
