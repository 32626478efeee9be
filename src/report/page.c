#include <assert.h>
#include <string.h>

#include "base/file.h"
#include "report/page.h"

/* The files of report/page, up to one without a name. */
extern const sw_source_file sw_page_files[];

const char *sw_page_file(const char *name)
{
    const sw_source_file *file = sw_page_files;
    while (file->name && strcmp(file->name, name) != 0)
        file++;
    assert(file->name);
    return file->text;
}

/* In JSON, '<' occurs only within strings. Escaped, no name can close the element around them. */
static void add_data(sw_text *out, const sw_plan *plan, const char *path)
{
    const char *json = sw_json_inline(out->arena, sw_report_data(out->arena, plan, path));
    for (const char *next; (next = strchr(json, '<')) != NULL; json = next + 1) {
        sw_text_add_bytes(out, json, (size_t)(next - json));
        sw_text_add(out, "\\u003c");
    }
    sw_text_add_bytes(out, json, strlen(json));
}

/* In page.html, {{plan}} stands for the data, and {{NAME}} for the file of that name. */
sw_status sw_export_html(sw_text *out, const sw_plan *plan, const char *path, sw_error *err)
{
    const char *rest = sw_page_file("page.html");
    (void)err;
    for (const char *open; (open = strstr(rest, "{{")) != NULL; rest = strstr(open, "}}") + 2) {
        const char *name = sw_format(out->arena, "%.*s", (int)strcspn(open + 2, "}"), open + 2);
        sw_text_add_bytes(out, rest, (size_t)(open - rest));
        if (!strcmp(name, "plan"))
            add_data(out, plan, path);
        else
            sw_text_add(out, "%s", sw_page_file(name));
    }
    sw_text_add(out, "%s", rest);
    return SW_OK;
}
