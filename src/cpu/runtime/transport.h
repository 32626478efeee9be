/* transport.h - what the runtime asks of MPI. A plugin provides it, so that nothing else needs MPI
 * to build or to start.
 *
 * Functions return 0, or an error code for `describe`. Counts are of bytes unless stated
 * otherwise. */
#ifndef SW_CPU_RUNTIME_TRANSPORT_H
#define SW_CPU_RUNTIME_TRANSPORT_H

#include <stddef.h>
#include <stdint.h>

#define SW_TRANSPORT_SYMBOL "sw_transport_4"

enum { SW_LARGEST_TAG = 32767 }; /* that every MPI must allow */

/* Room for an MPI_Comm of any implementation. */
typedef struct {
    uint64_t words[2];
} sw_communicator;

/* Room for an MPI_Request of any implementation. */
typedef struct {
    uint64_t words[2];
} sw_send_request;

typedef struct {
    sw_communicator all;
    int rank, size;
    int node_size, node_first; /* the ranks that share this machine, and the lowest of them */
    int started_here;          /* MPI was not yet initialised, so it is ours to finalise */
    int allows_threads;        /* false if the caller initialised it for a single thread */
    int allows_turns;          /* any thread may call it, one at a time */
} sw_membership;

/* Each member's piece of a buffer: the counts and displacements of MPI_Alltoallv. */
typedef struct {
    int *count, *offset;
} sw_pieces;

/* A tally is an in-place all-reduce of int64 numbers, with MPI_SUM, MPI_MIN or MPI_MAX. */
typedef enum { SW_TALLY_SUM, SW_TALLY_LEAST, SW_TALLY_MOST } sw_tally;

typedef struct {
    int (*join)(sw_membership *out);
    int (*leave)(sw_membership *membership);
    void (*describe)(int code, char *text, size_t size);

    int (*split)(sw_communicator *out, sw_communicator from, int colour, int key);
    int (*release)(sw_communicator *communicator);

    /* With a NULL `own`, this member's piece is already in its place. */
    int (*all_gather)(sw_communicator comm, const void *own, int own_count, void *all,
                      sw_pieces pieces);
    int (*all_to_all)(sw_communicator comm, const void *sent, sw_pieces sent_pieces, void *received,
                      sw_pieces received_pieces);

    /* These count floats of `width` 4 or 8. `terms` and `sums` may be the same in an all-reduce. */
    int (*reduce_scatter_sum)(sw_communicator comm, const void *terms, void *sums,
                              const int *counts, int width);
    int (*all_reduce_sum)(sw_communicator comm, const void *terms, void *sums, int count,
                          int width);

    int (*tally)(sw_communicator comm, int64_t *numbers, int count, sw_tally how);
    int (*broadcast)(sw_communicator comm, void *bytes, int count, int root);
    int (*send)(sw_communicator comm, const void *bytes, int count, int to); /* with tag 0 */
    int (*receive)(sw_communicator comm, void *bytes, int count, int from, int tag);

    /* MPI_Isend. The bytes must not change until `test` says that the send is done. */
    int (*isend)(sw_send_request *out, sw_communicator comm, const void *bytes, int count, int to,
                 int tag);
    int (*test)(sw_send_request *handle, int *is_done);
} sw_transport;

#endif
