#include "front/kv/batch.h"

#include "base/clock.h"

#include <msgpack.h>
#include <string.h>

/* What routers call the tier that requests run from, on any device. */
#define POOL_MEDIUM "GPU"

/* For an adapter whose name has passed to newer weights, since null would mean the bare model. */
#define RETIRED_ADAPTER "(retired)"

static int append(void *out, const char *bytes, size_t len)
{
    buf_append(out, bytes, len);
    return 0;
}

static void pack_text(msgpack_packer *packer, const char *text)
{
    msgpack_pack_str(packer, strlen(text));
    msgpack_pack_str_body(packer, text, strlen(text));
}

static void begin_batch(msgpack_packer *packer, struct buf *out, size_t n_events)
{
    msgpack_packer_init(packer, out, append);
    msgpack_pack_array(packer, 3);
    msgpack_pack_double(packer, (double)clock_unix_ms() / 1000);
    msgpack_pack_array(packer, n_events);
}

static void end_batch(msgpack_packer *packer)
{
    msgpack_pack_uint32(packer, 0); /* the data-parallel rank */
}

static void begin_event(msgpack_packer *packer, const char *type, size_t n_more_keys)
{
    msgpack_pack_map(packer, 1 + n_more_keys);
    pack_text(packer, "type");
    pack_text(packer, type);
}

/* Two keys. A hash always takes eight bytes, since readers tell its type by its encoding. */
static void pack_blocks(msgpack_packer *packer, const struct kv_change *run, size_t len)
{
    pack_text(packer, "block_hashes");
    msgpack_pack_array(packer, len);
    for (size_t i = 0; i < len; i++)
        msgpack_pack_fix_uint64(packer, run[i].hash);

    pack_text(packer, "medium");
    pack_text(packer, POOL_MEDIUM);
}

/* Two keys. */
static void pack_adapter(msgpack_packer *packer, uint32_t slot, const struct adapters *adapters)
{
    pack_text(packer, "lora_id");
    if (slot == 0) {
        msgpack_pack_nil(packer);
        pack_text(packer, "lora_name");
        msgpack_pack_nil(packer);
        return;
    }

    const char *name = adapters_slot_name(adapters, slot - 1);

    msgpack_pack_uint32(packer, slot);
    pack_text(packer, "lora_name");
    pack_text(packer, name ? name : RETIRED_ADAPTER);
}

/* Three keys. */
static void pack_tokens(msgpack_packer *packer, const struct kv_change *run, size_t len,
                        const uint32_t *tokens, uint32_t page_tokens)
{
    pack_text(packer, "parent_block_hash");
    if (run->parent != 0)
        msgpack_pack_fix_uint64(packer, run->parent);
    else
        msgpack_pack_nil(packer);

    pack_text(packer, "block_size");
    msgpack_pack_uint32(packer, page_tokens);

    pack_text(packer, "token_ids");
    msgpack_pack_array(packer, len * page_tokens);
    for (size_t i = 0; i < len * page_tokens; i++)
        msgpack_pack_uint32(packer, tokens[i]);
}

/* One event holds a chain of stored pages, or any removals in a row. */
static size_t run_len(const struct kv_changes *changes, size_t first)
{
    const struct kv_change *items = changes->items;
    size_t end = first + 1;

    while (end < changes->len && items[end].is_stored == items[first].is_stored &&
           (!items[end].is_stored || items[end].parent == items[end - 1].hash))
        end++;
    return end - first;
}

void kv_batch_write(struct buf *out, const struct kv_changes *changes,
                    const struct adapters *adapters)
{
    const uint32_t *tokens = changes->tokens.ids;
    msgpack_packer packer;
    size_t n_events = 0;

    for (size_t i = 0; i < changes->len; i += run_len(changes, i))
        n_events++;
    begin_batch(&packer, out, n_events);

    for (size_t i = 0, len; i < changes->len; i += len) {
        const struct kv_change *run = &changes->items[i];

        len = run_len(changes, i);
        if (run->is_stored) {
            begin_event(&packer, "BlockStored", 7);
            pack_blocks(&packer, run, len);
            pack_adapter(&packer, run->adapter_slot, adapters);
            pack_tokens(&packer, run, len, tokens, changes->page_tokens);
            tokens += len * changes->page_tokens;
        } else {
            begin_event(&packer, "BlockRemoved", 2);
            pack_blocks(&packer, run, len);
        }
    }
    end_batch(&packer);
}

void kv_batch_write_cleared(struct buf *out)
{
    msgpack_packer packer;

    begin_batch(&packer, out, 1);
    begin_event(&packer, "AllBlocksCleared", 0);
    end_batch(&packer);
}
