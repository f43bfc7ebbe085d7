/*
 * Each shell's script has the same table: for "", a command, and a subcommand of one or two words,
 * the words that may follow. Names of events come from `perch list`, on the machine where they are
 * wanted.
 */
#include "cli/usage.h"
#include "cmd/commands.h"

/* Those in which -e chooses what to count. */
#define COUNTING "record stat top trace flame"
/* After these, the shell offers files, and not subcommands. */
#define FILE_FLAGS "-i --input -o --output"

static const struct shell {
	const char *name, *before, *row_start, *row_middle, *row_end, *after;
} shells[] = {
	{ "bash", "_perch_words() {\n\tcase $1 in\n", "\t'", "') echo '", "' ;;\n",
	  "\t*) return 1 ;;\n"
	  "\tesac\n"
	  "}\n"
	  "\n"
	  "_perch() {\n"
	  "\tlocal key=${COMP_WORDS[1]} word=${COMP_WORDS[COMP_CWORD]} start=$COMP_CWORD words\n"
	  "\t# bash breaks words at colons and equals signs.\n"
	  "\twhile ((start > 2)) && [[ $word == :* || ${COMP_WORDS[start - 1]} == : ]]; do\n"
	  "\t\tword=${COMP_WORDS[--start]}$word\n"
	  "\tdone\n"
	  "\tlocal flag=${COMP_WORDS[start - 1]}\n"
	  "\t[[ $word != = ]] || word=\n"
	  "\t[[ $flag != = ]] || flag=${COMP_WORDS[start - 2]}\n"
	  "\t[[ $COMP_CWORD -gt 1 && $key != help ]] || key=\n"
	  "\tlocal count longer\n"
	  "\tfor ((count = 2; count < COMP_CWORD && count < 4; count++)); do\n"
	  "\t\tlonger=${COMP_WORDS[*]:1:count}\n"
	  "\t\t! _perch_words \"$longer\" >/dev/null || key=$longer\n"
	  "\tdone\n"
	  "\tCOMPREPLY=()\n"
	  "\t[[ \" ${COMP_WORDS[*]:0:COMP_CWORD} \" != *' -- '* ]] || return 0\n"
	  "\tif [[ ' " COUNTING " ' == *\" $key \"* && $flag =~ ^(-e|--event)$ ]]; then\n"
	  "\t\twords=$(\"${COMP_WORDS[0]}\" list --raw-dump hw sw cache pmu tracepoint "
	  "2>/dev/null)\n"
	  "\telif [[ $key == stat && $flag =~ ^(-M|--metrics)$ ]]; then\n"
	  "\t\twords=$(\"${COMP_WORDS[0]}\" list --raw-dump metric metricgroup 2>/dev/null)\n"
	  "\telif [[ ' " FILE_FLAGS " ' != *\" $flag \"* ]]; then\n"
	  "\t\twords=$(_perch_words \"$key\")\n"
	  "\t\t[[ $word == -* ]] || { words=\" $words\" && words=${words%% -*}; }\n"
	  "\tfi\n"
	  "\tlocal name names last=${word##*,} typed=${COMP_WORDS[COMP_CWORD]#[:=]}\n"
	  "\tread -ra names <<<\"$words\"\n"
	  "\tfor name in \"${names[@]}\"; do\n"
	  "\t\t[[ $name != \"$last\"* ]] || COMPREPLY+=(\"$typed${name#\"$last\"}\")\n"
	  "\tdone\n"
	  "}\n"
	  "\n"
	  "complete -o default -F _perch perch\n" },
	{ "zsh", "#compdef perch\n\nlocal -A table=(\n", "\t'", "' '", "'\n",
	  ")\n"
	  "local key=$words[2] flag=$words[CURRENT-1] names\n"
	  "\n"
	  "((${words[(i)--]} < CURRENT)) && { _files; return }\n"
	  "[[ $CURRENT -gt 2 && $key != help ]] || key=\n"
	  "local longer=\"$key $words[3]\"\n"
	  "((CURRENT > 3 && $+table[$longer])) && key=$longer\n"
	  "longer+=\" $words[4]\"\n"
	  "((CURRENT > 4 && $+table[$longer])) && key=$longer\n"
	  "compset -P '--event=' && flag=-e\n"
	  "if [[ ' " COUNTING " ' == *\" $key \"* && $flag == (-e|--event) ]]; then\n"
	  "\tnames=$($words[1] list --raw-dump hw sw cache pmu tracepoint 2>/dev/null)\n"
	  "elif [[ $key == stat && $flag == (-M|--metrics) ]]; then\n"
	  "\tnames=$($words[1] list --raw-dump metric metricgroup 2>/dev/null)\n"
	  "elif [[ ' " FILE_FLAGS " ' != *\" $flag \"* ]]; then\n"
	  "\tnames=\" $table[$key]\"\n"
	  "\t[[ $PREFIX == -* ]] || names=${names%% -*}\n"
	  "fi\n"
	  "compset -P '*,'\n"
	  "compadd -- $=names || _files\n" },
	{ "fish", "function __perch_words\n\tswitch $argv[1]\n", "\tcase '", "'\n\t\techo '", "'\n",
	  "\tend\n"
	  "end\n"
	  "\n"
	  "function __perch_complete\n"
	  "\tset -l words (commandline -opc)\n"
	  "\tcontains -- -- $words; and return\n"
	  "\tset -l word (commandline -ct)\n"
	  "\tset -l key (string replace -r '^help$' '' -- \"$words[2]\")\n"
	  "\tset -l names (__perch_words \"$key $words[3] $words[4]\")\n"
	  "\tset -q names[1]; or set names (__perch_words \"$key $words[3]\")\n"
	  "\tset -q names[1]; or set names (__perch_words \"$key\")\n"
	  "\tstring match -q -- '--event=*' \"$word\"; and set -a words -e\n"
	  "\tif contains -- $key " COUNTING "; and contains -- $words[-1] -e --event\n"
	  "\t\tset names ($words[1] list --raw-dump hw sw cache pmu tracepoint 2>/dev/null)\n"
	  "\telse if test \"$key\" = stat; and contains -- $words[-1] -M --metrics\n"
	  "\t\tset names ($words[1] list --raw-dump metric metricgroup 2>/dev/null)\n"
	  "\telse if contains -- $words[-1] " FILE_FLAGS "\n"
	  "\t\treturn\n"
	  "\telse if not string match -q -- '-*' \"$word\"\n"
	  "\t\tset names (string replace -r ' -.*' '' -- \" $names\")\n"
	  "\tend\n"
	  "\tset -l before (string match -r '.*,|^--event=' -- \"$word\")\n"
	  "\tprintf '%s\\n' \"$before\"(string split -n ' ' -- \"$names\")\n"
	  "end\n"
	  "\n"
	  "complete -c perch -a '(__perch_complete)'\n"
	  "complete -c perch -f -n __fish_use_subcommand\n" },
};

struct script {
	const struct shell *shell;
	struct buffer *out;
};

/* The words that can follow `key` in the names of `commands` come first, and then the flags. */
static void row_add(const struct script *script, struct text key,
		    const struct command *const *commands, const struct command *with_flags)
{
	buffer_format(script->out, "%s%.*s%s", script->shell->row_start, TEXT_ARGS(key),
		      script->shell->row_middle);
	commands_list(commands, key, script->out);
	if (with_flags)
		flags_list(with_flags, true, script->out);
	buffer_format(script->out, "--help%s", script->shell->row_end);
}

/* A collection, such as "bench mem", is no command, but has a row too. */
static void rows_add(void *script, const struct command *command)
{
	struct text name = text_of(command->syntax.command), last = name;

	row_add(script, name, command->subcommands, command);
	for (const struct command *const *each = command->subcommands; each && *each; each++) {
		struct text collection = text_of((*each)->syntax.command);

		collection.length = (size_t)(strrchr(collection.data, ' ') - collection.data);
		if (collection.length > name.length && !text_equal(collection, last))
			row_add(script, collection, command->subcommands, NULL);
		last = collection;
	}
}

struct error *completion_format(const char *shell, struct buffer *out)
{
	for (size_t i = 0; i < COUNT_OF(shells); i++) {
		struct script script = { &shells[i], out };

		if (strcmp(shell, shells[i].name) != 0)
			continue;
		buffer_add_string(out, shells[i].before);
		row_add(&script, text_of(""), all_commands, NULL);
		commands_visit(rows_add, &script);
		buffer_add_string(out, shells[i].after);
		return NULL;
	}
	return error_new("there is no completion for '%s'; choose bash, zsh or fish", shell);
}
