#include "view/tui/terminal.h"

#include <errno.h>
#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <unistd.h>
#include <wchar.h>

#include "config.h"

/* Takes one character, and gives its columns. What the locale cannot show becomes a '?'. */
static size_t character_take(struct text *rest, wchar_t *character)
{
	size_t size = mbrtowc(character, rest->data, rest->length, &(mbstate_t){ 0 });
	bool is_valid = size && size <= rest->length;

	*rest = text_after(*rest, is_valid ? size : 1);
	if (is_valid && *character <= *INK_BOLD)
		return 0;
	if (!is_valid || wcwidth(*character) < 0)
		*character = '?';
	return (size_t)wcwidth(*character);
}

bool terminal_is_unicode(void)
{
	return !strcmp(nl_langinfo(CODESET), "UTF-8");
}

static const char *cut_mark(void)
{
	return terminal_is_unicode() ? "…" : "~";
}

size_t terminal_width(struct text text)
{
	size_t width = 0;

	for (wchar_t character; text.length;)
		width += character_take(&text, &character);
	return width;
}

void terminal_fit(struct buffer *out, size_t start, size_t width)
{
	struct text rest = text_after(buffer_text(out), start);
	size_t used = terminal_width(rest);
	wchar_t character;

	if (used > width) {
		used = 1;
		out->length = start;
		for (size_t next; used + (next = character_take(&rest, &character)) <= width;) {
			used += next;
			out->length = (size_t)(rest.data - out->data);
		}
		buffer_add_string(out, cut_mark());
	}
	buffer_fill(out, ' ', width - MIN_OF(used, width));
}

#if HAVE_NCURSES
#include <curses.h>
#include <term.h>

#define ESCAPE_MILLISECONDS 50

struct terminal {
	SCREEN *screen;
	FILE *keyboard;
};

/* Standard input may be the recording. */
static FILE *keyboard_open(void)
{
	return isatty(STDIN_FILENO) ? fdopen(dup(STDIN_FILENO), "r") : fopen("/dev/tty", "re");
}

struct error *terminal_check(void)
{
	const char *name = getenv("TERM") ?: "";
	int status;

	if (!isatty(STDOUT_FILENO))
		return error_new("the browser needs a terminal, and standard output is none");
	FILE *keyboard = keyboard_open();

	if (!keyboard)
		return error_system(errno, "the browser has no keyboard: cannot open /dev/tty");
	fclose(keyboard);
	if (setupterm(name, STDOUT_FILENO, &status) != OK)
		return error_new("the browser does not know the terminal that TERM names, '%s'",
				 name);
	bool is_able = cursor_address;

	del_curterm(cur_term);
	return is_able ? NULL :
			 error_new("the browser has to move the cursor, which a terminal with "
				   "TERM=%s cannot do",
				   name);
}

static void fatal_signal_take(int number)
{
	endwin();
	raise(number);
}

/* What base/os/process.c has said vanishes with the screen. */
static void memory_lack_take(void)
{
	if (stdscr && endwin() == OK)
		fputs("perch: out of memory\n", stderr);
}

/* Signals that are ignored, or taken by others, stay so. */
static void signals_redirect(void (*from)(int), void (*to)(int))
{
	struct sigaction old;

	for (const int *number = (const int[]){ SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGABRT, SIGFPE,
						SIGSEGV, SIGPIPE, SIGALRM, SIGTERM, SIGUSR1,
						SIGUSR2, SIGXCPU, SIGXFSZ, 0 };
	     *number; number++)
		if (!sigaction(*number, NULL, &old) && old.sa_handler == from)
			sigaction(*number,
				  &(struct sigaction){ .sa_handler = to, .sa_flags = SA_RESETHAND },
				  NULL);
}

struct error *terminal_open(struct terminal **terminal)
{
	FILE *keyboard = keyboard_open();

	setlocale(LC_CTYPE, "");
	signals_redirect(SIG_DFL, fatal_signal_take);
	SCREEN *screen = keyboard ? newterm(NULL, stdout, keyboard) : NULL;

	*terminal = NEW(struct terminal);
	**terminal = (struct terminal){ screen, keyboard };
	if (!screen)
		return error_new("cannot take over the terminal; use --stdio");
	at_quick_exit(memory_lack_take);
	cbreak();
	noecho();
	keypad(stdscr, true);
	set_escdelay(ESCAPE_MILLISECONDS);
	curs_set(0);
	if (!*(getenv("NO_COLOR") ?: "") && has_colors() && start_color() == OK) {
		short ground = use_default_colors() == OK ? -1 : COLOR_BLACK;

		init_pair(*INK_HOT, COLOR_RED, ground);
		init_pair(*INK_WARM, COLOR_GREEN, ground);
		init_pair(*INK_FAINT, COLOR_CYAN, ground);
	}
	return NULL;
}

void terminal_close(struct terminal *terminal)
{
	if (!terminal)
		return;
	if (terminal->screen) {
		endwin();
		delscreen(terminal->screen);
	}
	signals_redirect(fatal_signal_take, SIG_DFL);
	if (terminal->keyboard)
		fclose(terminal->keyboard);
	free(terminal);
}

int terminal_read(struct terminal *terminal, bool waits)
{
	static const int codes[][2] = {
		{ KEY_UP, PRESS_UP },           { KEY_DOWN, PRESS_DOWN },
		{ KEY_LEFT, PRESS_LEFT },       { KEY_RIGHT, PRESS_RIGHT },
		{ KEY_PPAGE, PRESS_PAGE_UP },   { KEY_NPAGE, PRESS_PAGE_DOWN },
		{ KEY_HOME, PRESS_HOME },       { KEY_END, PRESS_END },
		{ KEY_BTAB, PRESS_BACK_TAB },   { KEY_ENTER, PRESS_ENTER },
		{ KEY_BACKSPACE, PRESS_ERASE }, { KEY_F(1), PRESS_HELP },
	};
	wint_t code;

	nodelay(stdscr, !waits);
	int kind = get_wch(&code);

	if (kind == ERR)
		return isatty(fileno(terminal->keyboard)) ? PRESS_NONE : PRESS_HANG_UP;
	if (kind == OK && code == '\f')
		clearok(curscr, true);
	if (kind == OK)
		return code == '\b' ? PRESS_ERASE : (int)code;
	for (size_t i = 0; i < COUNT_OF(codes); i++)
		if (codes[i][0] == (int)code)
			return codes[i][1];
	return PRESS_OTHER;
}

struct area terminal_begin(void)
{
	erase();
	return (struct area){ 0, 0, COLS, LINES };
}

void terminal_put(struct area area, int y, struct text text, size_t shift, bool is_reversed)
{
	attr_t base = is_reversed ? A_REVERSE : A_NORMAL;
	size_t at = 0;

	if (y < 0 || y >= area.height || area.width < 1)
		return;
	attrset(base);
	mvhline(area.y + y, area.x, ' ' | base, area.width);
	for (wchar_t character; text.length;) {
		size_t width = character_take(&text, &character);

		if (at + width > shift + (size_t)area.width) {
			mvaddstr(area.y + y, area.x + area.width - 1, cut_mark());
			break;
		}
		if (character == *INK_BOLD)
			attrset(base | A_BOLD);
		else if (character < *INK_BOLD)
			attrset(is_reversed || character == *INK_PLAIN || !COLORS ?
					base :
					COLOR_PAIR(character));
		else if (at >= shift)
			mvaddnwstr(area.y + y, area.x + (int)(at - shift), &character, 1);
		at += width;
	}
}

void terminal_frame(struct area area)
{
	WINDOW *frame = subwin(stdscr, area.height + 2, area.width + 2, area.y - 1, area.x - 1);

	wattrset(frame, A_NORMAL);
	box(frame, 0, 0);
	delwin(frame);
}

void terminal_show(void)
{
	refresh();
}
#else
#pragma GCC diagnostic ignored "-Wunused-parameter"

struct error *terminal_check(void)
{
	return error_new("this perch was built without ncursesw, which the browser needs");
}

/* Never reached. */
/* clang-format off */
struct error *terminal_open(struct terminal **terminal) { return terminal_check(); }
void terminal_close(struct terminal *terminal) {}
int terminal_read(struct terminal *terminal, bool waits) { return PRESS_HANG_UP; }
struct area terminal_begin(void) { return (struct area){ 0 }; }
void terminal_put(struct area area, int y, struct text text, size_t shift, bool is_reversed) {}
void terminal_frame(struct area area) {}
void terminal_show(void) {}
/* clang-format on */
#endif
