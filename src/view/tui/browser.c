#include "view/tui/browser.h"

#include "view/spool.h"

#define WARNED_SIZE_LIMIT (64 * KIB)

struct error *browser_open(struct browser *browser)
{
	browser->code.warnings = browser->code.annotator.warnings = browser->warnings;
	browser->code.style.full_paths = browser->code.annotator.full_paths;
	return terminal_open(&browser->terminal);
}

void browser_close(struct browser *browser)
{
	AUTO_BUFFER struct buffer out = { 0 };
	struct text line;

	terminal_close(browser->terminal);
	for (struct text rest = buffer_text(&browser->warned); text_line(&rest, &line);)
		buffer_format(&out, "perch: %.*s\n", TEXT_ARGS(line));
	spool_remark(&out);
	code_view_close(&browser->code);
	annotator_free(&browser->code.annotator);
	outline_free(&browser->outline);
	vector_free(&browser->panel.lines);
	vector_free(&browser->panel.values);
	strings_free(&browser->names);
	buffer_free(&browser->panel.text);
	buffer_free(&browser->prompt.answer);
	buffer_free(&browser->about);
	buffer_free(&browser->message);
	buffer_free(&browser->warned);
	buffer_free(&browser->sought);
}

const struct outline_line *browser_line(const struct browser *browser)
{
	const struct outline *outline = &browser->outline;

	return browser->table.cursor < outline->lines.count ?
		       &outline->lines.items[browser->table.cursor] :
		       NULL;
}

void browser_recount(struct browser *browser)
{
	struct outline *outline = &browser->outline;
	/* At the top, the cursor stays with what comes first, unless a menu is about its line. */
	const struct outline_line *line =
		browser->table.cursor || browser->panel.title ? browser_line(browser) : NULL;
	uint64_t key = line ? line->key : 0;

	while (line && line->is_frame)
		line--;
	uint64_t row_key = line ? line->key : 0;

	outline_count(outline);
	outline_choose(outline);
	for (size_t i = 0; key && i < outline->lines.count; i++)
		if (outline->lines.items[i].key == key || outline->lines.items[i].key == row_key)
			browser->table.cursor = i;
	code_view_count(&browser->code, outline);
}

void browser_show(struct browser *browser, const struct profile *profile)
{
	browser->outline.source = profile;
	browser_recount(browser);
	browser_draw(browser);
}

void browser_say(struct browser *browser, struct error *error)
{
	if (!error)
		return;
	browser->message.length = 0;
	buffer_add_printable(&browser->message, text_of(error->message));
	error_free(error);
}

static void warnings_take(struct browser *browser)
{
	AUTO_BUFFER struct buffer lines = { 0 };

	warnings_drain(browser->warnings, "warning: ", &lines);
	if (browser->warned.length < WARNED_SIZE_LIMIT)
		buffer_add_text(&browser->warned, buffer_text(&lines));
	if (lines.length && !browser->message.length)
		buffer_add(&browser->message, lines.data, strcspn(buffer_string(&lines), "\n"));
}

static void name_add(struct buffer *out, const char *before, const char *name)
{
	if (name)
		buffer_format_printable(out, "%s%s", before, name);
}

static void events_format(const struct browser *browser, struct buffer *out)
{
	const struct outline *outline = &browser->outline;
	const struct event *event = outline->header->events.items[outline->event];
	unsigned position = 0, count = 0;
	uint64_t samples = 0;

	if (outline->table.members.count)
		report_events_format(outline->profile, outline->header, outline->event, out);
	else
		name_add(out, "event ", event->name);
	for (uint32_t i = 0; i < outline->profile->events.count; i++) {
		count += outline_has_event(outline, i);
		position = i == outline->event ? count : position;
	}
	vector_each(member, &outline->table.members)
		samples += outline->profile->events.items[outline->event + member->number]
				   .passed.samples;
	buffer_format(out, count > 1 ? INK_PLAIN " (%u of %u)" : INK_PLAIN, position, count);
	buffer_format(out, ": %lu %s%s", samples,
		      outline->source->options.weighing == WEIGH_BRANCHES ? "branches" :
		      samples == 1                                        ? "sample" :
									    "samples",
		      browser->zeroes ? " since the last refresh" : "");
}

static void title_format(struct browser *browser, struct buffer *out)
{
	struct outline *outline = &browser->outline;
	const struct zoom *zoom = &outline->zoom;

	buffer_add_string(out, browser->is_paused ? INK_BOLD " PAUSED " : INK_BOLD " ");
	if (browser->code.annotation.module) {
		code_view_title(&browser->code, outline, out);
	} else {
		events_format(browser, out);
		name_add(out, " | in ", zoom->is_kernel ? "the kernel" : zoom->module);
		name_add(out, " | /",
			 outline->search.length ? buffer_string(&outline->search) : NULL);
	}
	if (zoom->key_parts & KEY_TID)
		buffer_format(out, " | thread %d", (int)zoom->key.tid);
	name_add(out, zoom->key_parts & KEY_TID ? " " : " | command ", zoom->key.comm);
	if (outline->report.graph.form != GRAPH_NONE && !browser->code.annotation.module)
		buffer_add_string(out, outline->source->options.history ? " | branches before" :
				       !outline->callers_first          ? " | callers" :
				       outline->children                ? " | callees" :
									  " | stacks from the root");
}

static void status_format(struct browser *browser, struct buffer *out)
{
	if (browser->message.length)
		buffer_format(out, "%s\n", buffer_string(&browser->message));
	if (browser->prompt.question) {
		buffer_format(out, INK_BOLD "%s: " INK_PLAIN, browser->prompt.question);
		buffer_format_printable(out, "%s_", buffer_string(&browser->prompt.answer));
	} else if (browser->panel.title) {
		buffer_add_string(out,
				  browser->panel.choose ? "Enter choose  Esc close" : "Esc close");
	} else if (browser->code.annotation.module) {
		buffer_add_string(
			out, "? help  Enter follow  Tab next hottest  s source  / search  q back");
	} else {
		buffer_format(out, "? help  %sa annotate  / search  s sort  t,d zoom  %sq quit",
			      browser->outline.report.graph.form != GRAPH_NONE ||
					      browser->outline.report.is_hierarchy ?
				      "Enter expand  " :
				      "Enter menu  ",
			      browser->is_live ? "f pause  " : "");
	}
}

/* Splits text into lines of at most `width` columns, at spaces where it can. */
static void lines_wrap(struct panel *panel, struct text text, size_t width)
{
	panel->lines.count = 0;
	for (struct text line; text_split(&text, '\n', &line);) {
		while (!panel->choose && terminal_width(line) > width) {
			const char *space = memrchr(line.data, ' ', width + 1);
			size_t length =
				space && space > line.data ? (size_t)(space - line.data) : width;

			while (length > 1 && (line.data[length] & 0xc0) == 0x80)
				length--;
			vector_push(&panel->lines, (struct text){ line.data, length });
			line = text_after(line, length + (line.data[length] == ' '));
		}
		vector_push(&panel->lines, line);
	}
	panel->pane.count = panel->lines.count;
}

static void panel_line_format(void *context, size_t line, struct buffer *out)
{
	buffer_add_char(out, ' ');
	buffer_add_text(out, ((struct panel *)context)->lines.items[line]);
}

static void panel_draw(struct panel *panel, struct area screen)
{
	size_t width = strlen(panel->title);

	lines_wrap(panel, buffer_text(&panel->text), (size_t)MAX_OF(screen.width - 4, 1));
	vector_each(line, &panel->lines)
		width = MAX_OF(width, terminal_width(*line));
	struct area area = { .width = MIN_OF((int)width + 2, screen.width - 2),
			     .height = MIN_OF((int)panel->lines.count, screen.height - 3) };
	AUTO_FREE char *title = string_format(INK_BOLD " %s ", panel->title);

	area.x = (screen.width - area.width) / 2;
	area.y = (screen.height - 1 - area.height) / 2;
	if (area.width < 1 || area.height < 1)
		return;
	terminal_frame(area);
	pane_draw(&panel->pane, area, panel_line_format, panel);
	terminal_put((struct area){ area.x, area.y - 1, (int)terminal_width(text_of(title)), 1 }, 0,
		     text_of(title), 0, false);
	if (panel->pane.top + panel->pane.height < panel->pane.count)
		terminal_put((struct area){ area.x, area.y + area.height, 6, 1 }, 0,
			     text_of(" more "), 0, false);
}

static void table_line_format(void *context, size_t line, struct buffer *out)
{
	const struct outline *outline = context;

	outline_format(outline, &outline->lines.items[line], out);
}

static void table_draw(struct browser *browser, struct area area)
{
	struct outline *outline = &browser->outline;
	AUTO_BUFFER struct buffer heading = { 0 };

	/* Scrolling sideways shows what was cut. */
	outline_fit(outline, browser->table.shift ? SIZE_MAX : (size_t)area.width);
	if (!browser->hides_headings) {
		outline_format(outline, NULL, &heading);
		terminal_put(area, 0, buffer_text(&heading), browser->table.shift, false);
		area.y++;
		area.height--;
	}
	browser->table.count = outline->lines.count;
	pane_draw(&browser->table, area, table_line_format, outline);
	if (!outline->lines.count)
		terminal_put(
			area, 1,
			text_of(outline->table.members.count ?
					"  No row passes the search, the zoom and the filters." :
					"  No samples lately."),
			0, false);
}

/* A message takes as many lines as it needs. Returns how many. */
static int status_draw(struct browser *browser, struct area screen)
{
	AUTO_BUFFER struct buffer text = { 0 };
	struct panel wrapped = {};

	status_format(browser, &text);
	lines_wrap(&wrapped, buffer_text(&text), (size_t)MAX_OF(screen.width, 1));
	int count = browser->message.length || browser->prompt.question ?
			    MIN_OF((int)wrapped.lines.count, MAX_OF(screen.height / 2, 1)) :
			    1;

	for (int i = 0; i < count; i++)
		terminal_put(screen, screen.height - count + i, wrapped.lines.items[i], 0, true);
	vector_free(&wrapped.lines);
	return count;
}

void browser_draw(struct browser *browser)
{
	AUTO_BUFFER struct buffer text = { 0 };
	struct area screen = terminal_begin(), body = screen;
	const char *about = buffer_string(&browser->about);

	warnings_take(browser);
	title_format(browser, &text);
	terminal_put(screen, 0, buffer_text(&text), 0, true);
	text.length = 0;
	buffer_format(&text, INK_FAINT " %.*s%s", (int)strcspn(about, "\n"), about,
		      browser->warned.length || strstr(about, "\n  ") ? "; i says more" : "");
	terminal_put(screen, 1, buffer_text(&text), 0, false);
	body.y = 2;
	body.height -= body.y + status_draw(browser, screen);
	if (browser->code.annotation.module)
		code_view_draw(&browser->code, &browser->outline, body);
	else
		table_draw(browser, body);
	if (browser->panel.title)
		panel_draw(&browser->panel, screen);
	terminal_show();
}

void browser_listen(struct browser *browser, bool waits)
{
	while (!browser->is_done) {
		int press = terminal_read(browser->terminal, waits);

		if (press == PRESS_NONE && !waits)
			return;
		if (press != PRESS_NONE && press != PRESS_OTHER) {
			browser->message.length = 0;
			browser_say(browser, browser_press(browser, press));
		}
		browser_draw(browser);
	}
}
