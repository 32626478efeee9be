/* dump.h - the graph after each pass, and the program, as text files for contributors. The files'
 * form may change between releases. */
#ifndef SW_REPORT_DUMP_H
#define SW_REPORT_DUMP_H

#include "graph/job.h"
#include "spmd/program.h"

/* Writes NN-PASS.txt into the folder as each pass ends, so a pass that fails leaves those before.
 */
sw_status sw_dump_graphs(sw_arena *arena, const char *folder, const char *model_path,
                         const sw_job *job, sw_error *err);

/* Writes program.txt, and local.txt with the first rank of each stage. */
sw_status sw_dump_programs(sw_arena *arena, const char *folder, const sw_program *program,
                           sw_error *err);

#endif
