#include "view/web/timechart.h"

#include "replay/recorded.h"
#include "view/spool.h"
#include "view/web/xml.h"

#define USUAL_WIDTH 1000
#define WIDTH_LIMIT 100000
#define TIME_PER_PIXEL (5 * NS_PER_MS) /* at most, unless the user gives a width */
#define LABEL_WIDTH 230
#define LABEL_COLUMNS 20
#define MARGIN 10
#define HEADING_HEIGHT 50
#define LANE_HEIGHT 20
#define LANE_STEP 24
#define CHARACTER_WIDTH 6.7
#define TICK_DISTANCE 100
/* A thread that ran this long, or moved this many bytes, always gets a lane. */
#define NOTABLE_TIME (10 * NS_PER_MS)
#define NOTABLE_BYTES 10000

#define STYLE                                                                                      \
	"text{font:11px monospace;pointer-events:none}.inside{fill:#fff}.lane{fill:#f0f0f0}"       \
	".running,.read{fill:#2b6cb0}.highlight,.write{fill:#dd6b20}.waiting{fill:#e6c229}"        \
	".blocked,.error{fill:#d64545}.idle{fill:#38a169}.receive{fill:#2f855a}"                   \
	".sync{fill:#805ad5}.poll{fill:#b8d4dc}.frequency,.send{fill:#d53f8c}"                     \
	".tick{stroke:#ccc;stroke-width:.5}.waking{stroke:#222;stroke-width:.4;opacity:.5}"

static const char *const kind_names[SPAN_KIND_COUNT] = {
	"running", "waiting", "blocked", "idle", "frequency", "read",
	"write",   "receive", "send",    "sync", "poll",
};

struct drawing {
	struct timechart *chart;
	const struct timechart_style *style;
	struct atomic_file *file;
	struct buffer out;
	double width, bottom, scale; /* the last is in pixels for a nanosecond */
	uint64_t most[SPAN_KIND_COUNT]; /* the greatest size that a span of each kind has */
};

/* What the height or the shade of a span shows. */
static uint64_t span_size(const struct span *span)
{
	return span->kind >= SPAN_READ ? span->bytes : (uint64_t)span->value + 1;
}

static double x_of(const struct drawing *drawing, uint64_t time)
{
	return LABEL_WIDTH + (double)(time - drawing->chart->first_time) * drawing->scale;
}

static void duration_add(uint64_t span, struct buffer *out)
{
	if (span < NS_PER_MS)
		buffer_format(out, "%.1f us", (double)span / 1e3);
	else
		buffer_format(out, "%.1f ms", (double)span / 1e6);
}

static void thread_add(uint32_t tid, const char *name, struct buffer *out)
{
	buffer_format(out, "%d ", (int)tid);
	xml_add(out, text_of(name), SIZE_MAX);
}

static void title_add(const struct lane *lane, const struct span *span, struct buffer *out)
{
	buffer_add_string(out, "<title>");
	if (span->name)
		thread_add(lane->id, span->name, out);
	else
		buffer_format(out, "CPU %u", lane->id);
	buffer_format(out, " %s ", kind_names[span->kind]);
	duration_add(span->end - span->start, out);
	if (span->kind == SPAN_RUNNING)
		buffer_format(out, " on CPU %u", span->value);
	else if (span->kind == SPAN_IDLE)
		buffer_format(out, " in state %u", span->value);
	else if (span->kind == SPAN_FREQUENCY)
		buffer_format(out, " at %u MHz", span->value / 1000);
	else if (span->kind >= SPAN_READ)
		buffer_format(out, " fd=%d error=%u calls=%u bytes=%lu", (int)span->value,
			      span->error, span->calls, span->bytes);
	buffer_add_string(out, *span->stack ? "\n" : "");
	xml_add(out, text_of(span->stack), SIZE_MAX);
	buffer_add_string(out, "</title>");
}

static const char *span_class(const struct timechart_style *style, const struct span *span)
{
	if (span->kind == SPAN_RUNNING &&
	    (style->highlight_name ?
		     !strcmp(span->name, style->highlight_name) :
		     style->highlight_time && span->end - span->start > style->highlight_time))
		return "highlight";
	return span->error ? "error" : kind_names[span->kind];
}

/* `top` is that of the span's own lane, or of its CPU's. */
static struct error *span_draw(struct drawing *drawing, const struct lane *lane,
			       const struct span *span, double top)
{
	struct buffer *out = &drawing->out;
	double share = (double)span_size(span) / (double)(drawing->most[span->kind] ?: 1);
	double x = x_of(drawing, span->start), y = top, height = LANE_HEIGHT;
	uint64_t end = span->end;

	if (span->kind >= SPAN_READ) {
		uint64_t next = span < vector_last(&lane->spans) ? span[1].start :
								   drawing->chart->last_time;
		uint64_t room = MIN_OF(next - span->start, drawing->style->least_call_time);

		end = MAX_OF(end, span->start + room);
	}
	/* What comes in stands on the lane's middle, and what goes out hangs from it. */
	if (span->kind >= SPAN_READ && span->kind < SPAN_SYNC) {
		height = LANE_HEIGHT * (span->error ? 1 : MAX_OF(share, 0.2)) / 2;
		y += LANE_HEIGHT / 2.0 -
		     (span->kind == SPAN_READ || span->kind == SPAN_RECEIVE ? height : 0);
	} else if (span->kind == SPAN_FREQUENCY) {
		height = 1;
		y += (LANE_HEIGHT - height) * (1 - share);
	}
	double width = x_of(drawing, end) - x;

	buffer_format(out, "<rect class='%s' x='%.4f' y='%.1f' width='%.4f' height='%.1f'",
		      span_class(drawing->style, span), x, y, width, height);
	if (span->kind == SPAN_IDLE)
		buffer_format(out, " opacity='%.2f'", 0.6 * share);
	buffer_add_char(out, '>');
	title_add(lane, span, out);
	buffer_add_string(out, "</rect>\n");
	if (span->kind == SPAN_RUNNING && top != lane->top && width > 5 * CHARACTER_WIDTH) {
		buffer_format(out, "<text class='inside' x='%.1f' y='%.1f'>", x + 2,
			      top + LANE_HEIGHT - 6);
		xml_add(out, text_of(span->name), (size_t)(width / CHARACTER_WIDTH) - 1);
		buffer_add_string(out, "</text>\n");
	}
	if (out->length < SPOOL_CHUNK_SIZE)
		return NULL;
	return spool_write(drawing->file->fd, drawing->file->path, out);
}

static struct error *lane_draw(struct drawing *drawing, const struct lane *lane)
{
	struct buffer *out = &drawing->out;

	if (!lane->top)
		return NULL;
	buffer_format(out,
		      "<rect class='lane' x='%d' y='%.1f' width='%.0f' height='%d'/>"
		      "<text class='label' x='%d' y='%.1f'>",
		      LABEL_WIDTH, lane->top, drawing->width - LABEL_WIDTH - MARGIN, LANE_HEIGHT,
		      MARGIN, lane->top + LANE_HEIGHT - 6);
	if (lane->name) {
		AUTO_FREE char *label = string_format("%s:%d", lane->name, (int)lane->id);

		xml_add(out, text_of(label), LABEL_COLUMNS + 3);
		buffer_add_char(out, ' ');
		if (drawing->chart->has_calls)
			buffer_format(out, "%lu B", lane->work);
		else
			duration_add(lane->work, out);
	} else {
		buffer_format(out, "CPU %u", lane->id);
	}
	buffer_add_string(out, "</text>\n");
	vector_each(span, &lane->spans)
		if (lane->name || !drawing->style->only_tasks)
			TRY(span_draw(drawing, lane, span, lane->top));
	return NULL;
}

static void legend_draw(struct drawing *drawing)
{
	const char *names = drawing->chart->has_calls ?
				    "read write receive send sync poll error" :
				    "running highlight waiting blocked idle frequency";
	double x = MARGIN;

	for (struct text rest = text_of(names), name; text_word(&rest, &name);) {
		buffer_format(&drawing->out,
			      "<rect class='%.*s' x='%.0f' y='%d' width='12' height='12'/>"
			      "<text x='%.0f' y='%d'>%.*s</text>\n",
			      TEXT_ARGS(name), x, MARGIN, x + 16, MARGIN + 10, TEXT_ARGS(name));
		x += 32 + CHARACTER_WIDTH * (double)name.length;
	}
}

/* The distance of ticks is 1, 2 or 5 times a power of ten. */
static void ticks_draw(struct drawing *drawing)
{
	const struct timechart *chart = drawing->chart;
	uint64_t length = chart->last_time - chart->first_time, step = 1;

	for (unsigned turn = 0; (double)step * drawing->scale < TICK_DISTANCE && step < length / 4;
	     turn++)
		step = turn % 3 == 1 ? step / 2 * 5 : step * 2;
	for (uint64_t tick = 0; tick <= length / step && tick < WIDTH_LIMIT; tick++) {
		double x = x_of(drawing, chart->first_time + tick * step);

		buffer_format(&drawing->out,
			      "<line class='tick' x1='%.1f' x2='%.1f' y1='%d' y2='%.0f'/>"
			      "<text x='%.1f' y='%d'>%.9g s</text>\n",
			      x, x, HEADING_HEIGHT - 16, drawing->bottom, x + 2, HEADING_HEIGHT - 6,
			      (double)(tick * step) / 1e9);
	}
}

/* From a thread that has no lane, or from an idle CPU, the line starts in the CPU's lane. */
static void waking_draw(struct drawing *drawing, const struct waking *waking)
{
	const struct lane *waker = waking->waker, *woken = waking->woken;
	const struct lane *from =
		waker && waker->top ? waker : drawing->chart->cpus.items[waking->cpu];
	struct buffer *out = &drawing->out;
	double x = x_of(drawing, waking->time);

	if (!woken->top)
		return;
	buffer_format(out, "<line class='waking' x1='%.4f' x2='%.4f' y1='%.1f' y2='%.1f'><title>",
		      x, x, from->top + LANE_HEIGHT / 2.0, woken->top + LANE_HEIGHT / 2.0);
	if (waker)
		thread_add(waker->id, waker->name, out);
	else
		buffer_format(out, "CPU %u", waking->cpu);
	buffer_add_string(out, " wakes ");
	thread_add(woken->id, woken->name, out);
	buffer_add_string(out, "</title></line>\n");
}

static bool lane_is(const struct lane *lane, const char *process)
{
	uint64_t id;

	if (text_number(text_of(process), 10, &id) && (id == lane->id || id == lane->pid))
		return true;
	vector_each(span, &lane->spans)
		if (!strcmp(span->name, process))
			return true;
	return false;
}

static uint64_t lane_start(const struct lane *lane)
{
	return lane->spans.count ? lane->spans.items->start : UINT64_MAX;
}

static int start_compare(const void *a, const void *b)
{
	const struct lane *left = *(struct lane *const *)a, *right = *(struct lane *const *)b;

	return COMPARE(lane_start(left), lane_start(right)) ?: COMPARE(left->id, right->id);
}

static int work_compare(const void *a, const void *b)
{
	return COMPARE((*(struct lane *const *)b)->work, (*(struct lane *const *)a)->work) ?:
		       start_compare(a, b);
}

static void lane_place(struct drawing *drawing, struct lane *lane)
{
	lane->top = drawing->bottom;
	drawing->bottom += LANE_STEP;
}

static void threads_place(struct drawing *drawing)
{
	struct timechart *chart = drawing->chart;
	const struct timechart_style *style = drawing->style;
	size_t chosen = 0;

	vector_sort(&chart->threads, work_compare);
	vector_each(each, &chart->threads) {
		struct lane *lane = *each;
		bool is_chosen = !style->processes.count && style->least_threads &&
				 (chosen < style->least_threads ||
				  lane->work >= (chart->has_calls ? NOTABLE_BYTES : NOTABLE_TIME));

		vector_each(process, &style->processes)
			is_chosen |= lane_is(lane, *process);
		is_chosen &= lane->spans.count && !style->only_power;
		lane->top = is_chosen;
		chosen += is_chosen;
	}
	vector_sort(&chart->threads, start_compare);
	vector_each(lane, &chart->threads)
		if ((*lane)->top)
			lane_place(drawing, *lane);
}

static void cpus_place(struct drawing *drawing, const struct header *header)
{
	struct timechart *chart = drawing->chart;
	AUTO_VECTOR cpu_list order = { 0 };

	if (drawing->style->follows_topology)
		recorded_cpu_order(header, &order);
	vector_each(cpu, &order)
		if (*cpu < chart->cpus.count)
			lane_place(drawing, chart->cpus.items[*cpu]);
	vector_each(lane, &chart->cpus)
		if (!(*lane)->top)
			lane_place(drawing, *lane);
}

static void sizes_note(struct drawing *drawing, struct lane *const *lanes, size_t count)
{
	for (size_t i = 0; i < count; i++)
		vector_each(span, &lanes[i]->spans)
			drawing->most[span->kind] =
				MAX_OF(drawing->most[span->kind], span_size(span));
}

static struct error *chart_draw(struct drawing *drawing)
{
	const struct timechart *chart = drawing->chart;

	buffer_format(&drawing->out,
		      "<svg xmlns='http://www.w3.org/2000/svg' width='%.0f' height='%.0f'>\n"
		      "<style>" STYLE
		      "</style>\n<rect width='100%%' height='100%%' fill='#fff'/>\n",
		      drawing->width, drawing->bottom + MARGIN);
	legend_draw(drawing);
	ticks_draw(drawing);
	vector_each(lane, &chart->cpus)
		TRY(lane_draw(drawing, *lane));
	vector_each(lane, &chart->threads) {
		vector_each(span, &(*lane)->spans)
			if (span->kind == SPAN_RUNNING)
				TRY(span_draw(drawing, *lane, span,
					      chart->cpus.items[span->value]->top));
		TRY(lane_draw(drawing, *lane));
	}
	vector_each(waking, &chart->wakings)
		waking_draw(drawing, waking);
	buffer_add_string(&drawing->out, "</svg>\n");
	return spool_publish(drawing->file, &drawing->out);
}

struct error *timechart_write(struct timechart *chart, const struct timechart_style *style,
			      const struct header *header, struct atomic_file *file)
{
	uint64_t length = MAX_OF(chart->last_time - chart->first_time, 1);
	uint64_t width =
		style->width ?: MIN_OF(MAX_OF(length / TIME_PER_PIXEL, USUAL_WIDTH), WIDTH_LIMIT);
	struct drawing drawing = { chart, style, file, .width = (double)width,
				   .bottom = HEADING_HEIGHT };

	if (width < 2 * LABEL_WIDTH)
		return error_new("--width must be at least %d", 2 * LABEL_WIDTH);
	drawing.scale = (drawing.width - LABEL_WIDTH - MARGIN) / (double)length;
	sizes_note(&drawing, chart->cpus.items, chart->cpus.count);
	sizes_note(&drawing, chart->threads.items, chart->threads.count);
	cpus_place(&drawing, header);
	drawing.bottom += chart->cpus.count ? MARGIN : 0;
	threads_place(&drawing);
	struct error *error = chart_draw(&drawing);

	buffer_free(&drawing.out);
	return error;
}
