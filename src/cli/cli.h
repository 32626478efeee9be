/* cli.h - a command, and its arguments once they are parsed. */
#ifndef SW_CLI_H
#define SW_CLI_H

#include "shardwright.h"

#define ERASE_LINE "\r\033[K"

enum { MOST_OPERANDS = 3 };

/* The flags that the command handles itself. The library takes the others. */
typedef enum {
    FLAG_OUTPUT,
    FLAG_PLAN,
    FLAG_RESHAPE,
    FLAG_EMIT,
    FLAG_LANGUAGE,
    FLAG_TARGET,
    FLAG_GPU,
    OWN_FLAGS
} own_flag;

typedef struct {
    const char *operand[MOST_OPERANDS]; /* NULL where left out */
    const char *flag[OWN_FLAGS];        /* "" for one that takes no value */
    sw_options *options;
    bool wants_help, has_cluster;
} arguments;

typedef struct {
    const char *name, *operands, *purpose;
    int least_operands, most_operands;
    const char *flags; /* each between spaces */
    const char *example;
    sw_status (*run)(char **out, const arguments *args, sw_error *err);
} command;

extern const command kernels_command, ops_command;
extern const command plan_command, price_command, explain_command, verify_command,
    check_memory_command, reshard_command;
extern const command serve_command, sweep_command, report_command;
extern const command run_command, calibrate_command, solve_command, export_command;

sw_status parse_arguments(arguments *out, const command *cmd, char **words, sw_error *err);
sw_status usage_error(sw_error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));
void print_help(const command *cmd);

/* Saves the plan if asked to, describes it, and frees it. */
sw_status save_and_summarise(char **out, sw_plan *plan, const arguments *args, sw_error *err);

#endif
