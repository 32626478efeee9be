#include "cpu/runtime/load.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "cpu/runtime/elements.h"
#include "cpu/runtime/machine.h"
#include "cpu/runtime/selection.h"
#include "passes/microbatch.h"

enum { ELEMENTS_AT_ONCE = 1 << 17 };

sw_status sw_leaf_check(const sw_node *leaf, sw_error *err)
{
    const sw_data *data = &leaf->data;
    struct stat file;
    if (data->numbers || data->bytes)
        return SW_OK;
    if (!data->path)
        return sw_fail(err, SW_EINPUT,
                       "the weights of '%s' are not in the model; export it with its weights",
                       leaf->name);
    SW_TRY_AT(stat(data->path, &file) ? sw_fail_errno(err, errno, "read", data->path) : SW_OK, err,
              "the weights of '%s' are missing", leaf->name);
    int64_t end = data->offset + sw_shape_elements(&leaf->shape) * sw_dtype_bytes(data->stored_as);
    if (file.st_size < end)
        return sw_fail(err, SW_EINPUT,
                       "the weights of '%s' end at byte %" PRId64 " of '%s', which has %" PRId64,
                       leaf->name, end, data->path, (int64_t)file.st_size);
    return SW_OK;
}

static void close_file(void *file)
{
    close(*(int *)file);
}

/* Returns 0 or an errno. */
static int read_fully(int file, char *to, int64_t offset, int64_t size)
{
    for (int64_t done = 0; done < size;) {
        ssize_t got = pread(file, to + done, (size_t)(size - done), offset + done);
        if (!got || (got < 0 && errno != EINTR))
            return got ? errno : EIO;
        done += SW_MAX(got, 0);
    }
    return 0;
}

static sw_status load_selection(char *to, sw_dtype dtype, sw_arena *scratch, const sw_node *leaf,
                                const sw_selection *selection, sw_error *err)
{
    const sw_data *data = &leaf->data;
    const char *memory = data->numbers ? (const void *)data->numbers : data->bytes;
    sw_dtype stored = data->numbers ? SW_F64 : data->stored_as;
    int width = sw_dtype_bytes(stored), *file = SW_NEW(scratch, int, 1);
    char *read = memory ? NULL : sw_alloc(scratch, ELEMENTS_AT_ONCE, (size_t)width);
    sw_cursor cursor = sw_cursor_at(NULL, width, selection);
    if (!memory) {
        *file = open(data->path, O_RDONLY | O_CLOEXEC);
        if (*file < 0)
            return sw_fail_errno(err, errno, "read", data->path);
        sw_arena_defer(scratch, close_file, file);
    }
    for (int64_t done = 0; done < selection->count;) {
        sw_run run = sw_cursor_take(&cursor, ELEMENTS_AT_ONCE);
        int code =
            memory ? 0
                   : read_fully(*file, read, data->offset + run.start * width, run.length * width);
        if (code)
            return sw_fail_errno(err, code, "read", data->path);
        sw_elements_convert(to + done * sw_dtype_bytes(dtype), dtype,
                            memory ? memory + run.start * width : read, stored, run.length);
        done += run.length;
    }
    return SW_OK;
}

sw_status sw_leaf_load(void *to, sw_dtype dtype, sw_arena *arena, const sw_node *leaf,
                       const sw_layout *layout, int device, int microbatch, sw_error *err)
{
    const sw_node *source = sw_node_whole(leaf);
    if (source->data.uniform) {
        sw_shape own = sw_shard_shape(layout, &leaf->shape, device);
        sw_elements_fill(to, dtype, sw_shape_elements(&own), *source->data.numbers);
        return SW_OK;
    }
    SW_TRY(sw_leaf_check(source, err));
    sw_arena *scratch = sw_arena_child(arena);
    sw_shard whole = sw_shard_of(scratch, &(sw_layout){0}, &source->shape, device);
    sw_shard own = sw_shard_of(scratch, layout, &leaf->shape, device);
    own = sw_shard_in_whole(scratch, &own, leaf, microbatch);
    sw_selection selection = sw_select(scratch, &whole, &own);
    sw_status status = load_selection(to, dtype, scratch, source, &selection, err);
    sw_arena_free(scratch);
    SW_TRY_AT(status, err, "the weights of '%s'", leaf->name);
    return SW_OK;
}
