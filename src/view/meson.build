sources += files(
  'annotation.c',
  'attr_text.c',
  'call_arguments.c',
  'block_report.c',
  'c2c.c',
  'browser.c',
  'browser_keys.c',
  'call_graph.c',
  'locks.c',
  'chrome.c',
  'code_view.c',
  'comparison.c',
  'counts.c',
  'dry_run.c',
  'durations.c',
  'export.c',
  'firefox.c',
  'flame.c',
  'flame_page.c',
  'flame_svg.c',
  'folded.c',
  'header_text.c',
  'jsonl.c',
  'labels.c',
  'listing.c',
  'outline.c',
  'pane.c',
  'pprof.c',
  'record_text.c',
  'report.c',
  'report_data.c',
  'schedule.c',
  'script.c',
  'script_fields.c',
  'script_frame.c',
  'script_hardware.c',
  'script_path.c',
  'script_trace.c',
  'sort_keys.c',
  'speedscope.c',
  'spool.c',
  'terminal.c',
  'trace.c',
  'trace_summary.c',
)

# flame's page is built in: the frame, with its style and scripts in place of their marks.
fs = import('fs')
page = fs.read('flame/page.html').replace('@STYLE@', fs.read('flame/page.css'))
page = page.replace('@SCRIPT@', '\n'.join(
  fs.read('flame/profile.js'),
  fs.read('flame/graph.js'),
  fs.read('flame/timeline.js'),
  fs.read('flame/page.js'),
))
halves = page.replace('\\', '\\\\').replace('\n', '\\n').replace('??', '?\\?').split('@PROFILE@')
flame_page = configuration_data()
flame_page.set_quoted('PAGE_BEFORE_PROFILE', halves[0])
flame_page.set_quoted('PAGE_AFTER_PROFILE', halves[1])
configure_file(output: 'flame_page.h', configuration: flame_page)

ncurses = dependency('ncursesw', static: get_option('bundle'), required: get_option('ncurses'))
libraries += ncurses
config.set10('HAVE_NCURSES', ncurses.found())
