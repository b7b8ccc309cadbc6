/* What plugins that were built for ABI 1.0 rely on. It must compile against every later
 * release's headers. tests/abi/freeze.py wrote it.
 */
#include <tenon/backend.h>
#include <tenon/drafter.h>
#include <tenon/grammar.h>
#include <tenon/lora.h>
#include <tenon/models.h>
#include <tenon/peaks.h>
#include <tenon/picks.h>
#include <tenon/planner.h>
#include <tenon/plugin.h>
#include <tenon/processor.h>
#include <tenon/program.h>
#include <tenon/strategy.h>
#include <tenon/timing.h>

#define IS(value, ...) __builtin_types_compatible_p(__typeof__(value), __VA_ARGS__)
#define MEMBER(type, field) (((struct type *)0)->field)

#define FIELD(type, field, offset, bytes, ...) \
    _Static_assert(offsetof(struct type, field) == (offset) && \
                   sizeof MEMBER(type, field) == (bytes) && \
                   IS(MEMBER(type, field), __VA_ARGS__), #type "." #field)
#define CONSTANT(name, value) _Static_assert((name) == (value), #name)
#define AT_LEAST(name, value) _Static_assert((name) >= (value), #name)
#define ID(name, text) _Static_assert(__builtin_strcmp(name, text) == 0, #name)

CONSTANT(TENON_MASK_WORDS(32), 1);
CONSTANT(TENON_MASK_WORDS(33), 2);
CONSTANT(TENON_SIZE(struct tenon_value, width), 8);
CONSTANT(IS(tenon_plugin_entry,
            const struct tenon_plugin *(const struct tenon_host *, struct tenon_error *)), 1);

AT_LEAST(TENON_DEVICE_INFO_SIZE, 40);
FIELD(tenon_device_info, size, 0, 4, uint32_t);
FIELD(tenon_device_info, page_tokens, 4, 4, uint32_t);
FIELD(tenon_device_info, description, 8, 8, const char *);
FIELD(tenon_device_info, numerics_id, 16, 8, const char *);
FIELD(tenon_device_info, free_bytes, 24, 8, uint64_t);
FIELD(tenon_device_info, best_rows, 32, 4, uint32_t);
FIELD(tenon_device_info, max_in_flight, 36, 4, uint32_t);

AT_LEAST(TENON_LIMITS_SIZE, 36);
FIELD(tenon_limits, size, 0, 4, uint32_t);
FIELD(tenon_limits, max_rows, 4, 4, uint32_t);
FIELD(tenon_limits, max_wanted_rows, 8, 4, uint32_t);
FIELD(tenon_limits, max_sequences, 12, 4, uint32_t);
FIELD(tenon_limits, max_context, 16, 4, uint32_t);
FIELD(tenon_limits, kv_type, 20, 4, uint32_t);
FIELD(tenon_limits, n_pages, 24, 8, const uint32_t *);
FIELD(tenon_limits, n_adapter_slots, 32, 4, uint32_t);

AT_LEAST(TENON_MEMORY_SIZE, 32);
FIELD(tenon_memory, size, 0, 4, uint32_t);
FIELD(tenon_memory, reserved, 4, 4, uint32_t);
FIELD(tenon_memory, weight_bytes, 8, 8, uint64_t);
FIELD(tenon_memory, scratch_bytes, 16, 8, uint64_t);
FIELD(tenon_memory, page_bytes, 24, 8, uint64_t *);

AT_LEAST(TENON_SEQUENCE_SIZE, 40);
FIELD(tenon_sequence, size, 0, 4, uint32_t);
FIELD(tenon_sequence, n_rows, 4, 4, uint32_t);
FIELD(tenon_sequence, n_wanted, 8, 4, uint32_t);
FIELD(tenon_sequence, position, 12, 4, uint32_t);
FIELD(tenon_sequence, pages, 16, 8, const uint32_t *const *);
FIELD(tenon_sequence, write_slots, 24, 8, const uint32_t *);
FIELD(tenon_sequence, read_slot, 32, 4, uint32_t);
FIELD(tenon_sequence, adapter_slot, 36, 4, uint32_t);

AT_LEAST(TENON_BATCH_SIZE, 48);
FIELD(tenon_batch, size, 0, 4, uint32_t);
FIELD(tenon_batch, n_rows, 4, 4, uint32_t);
FIELD(tenon_batch, n_sequences, 8, 4, uint32_t);
FIELD(tenon_batch, reserved, 12, 4, uint32_t);
FIELD(tenon_batch, tokens, 16, 8, const uint32_t *);
FIELD(tenon_batch, sequences, 24, 8, const struct tenon_sequence *const *);
FIELD(tenon_batch, inputs, 32, 8, const float *const *);
FIELD(tenon_batch, picks, 40, 8, const struct tenon_pick *const *);

AT_LEAST(TENON_RESULT_SIZE, 24);
FIELD(tenon_result, size, 0, 4, uint32_t);
FIELD(tenon_result, reserved, 4, 4, uint32_t);
FIELD(tenon_result, outputs, 8, 8, const float *const *);
FIELD(tenon_result, picked, 16, 8, const struct tenon_picked *const *);

AT_LEAST(TENON_BACKEND_SIZE, 96);
FIELD(tenon_backend, size, 0, 4, uint32_t);
FIELD(tenon_backend, device_kind, 4, 4, uint32_t);
FIELD(tenon_backend, open, 8, 8, int32_t (*)(const struct tenon_host *host, struct tenon_device **device, struct tenon_error *err));
FIELD(tenon_backend, close, 16, 8, void (*)(struct tenon_device *device));
FIELD(tenon_backend, describe, 24, 8, const struct tenon_device_info *(*)(struct tenon_device *device));
FIELD(tenon_backend, measure, 32, 8, int32_t (*)(struct tenon_device *device, const struct tenon_program *program, const struct tenon_limits *limits, struct tenon_memory *memory, struct tenon_error *err));
FIELD(tenon_backend, load, 40, 8, int32_t (*)(struct tenon_device *device, const struct tenon_program *program, const struct tenon_limits *limits, struct tenon_instance **instance, struct tenon_error *err));
FIELD(tenon_backend, unload, 48, 8, void (*)(struct tenon_instance *instance));
FIELD(tenon_backend, submit, 56, 8, int32_t (*)(struct tenon_instance *instance, const struct tenon_batch *batch, struct tenon_error *err));
FIELD(tenon_backend, wait, 64, 8, int32_t (*)(struct tenon_instance *instance, const struct tenon_result **result, struct tenon_error *err));
FIELD(tenon_backend, copy_page, 72, 8, int32_t (*)(struct tenon_instance *instance, uint32_t group, uint32_t from, uint32_t to, struct tenon_error *err));
FIELD(tenon_backend, export_page, 80, 8, int32_t (*)(struct tenon_instance *instance, uint32_t group, uint32_t page, void *out, struct tenon_error *err));
FIELD(tenon_backend, import_page, 88, 8, int32_t (*)(struct tenon_instance *instance, uint32_t group, uint32_t page, const void *bytes, struct tenon_error *err));

AT_LEAST(TENON_DRAFT_SIZE, 52);
FIELD(tenon_draft, size, 0, 4, uint32_t);
FIELD(tenon_draft, n_tokens, 4, 4, uint32_t);
FIELD(tenon_draft, state, 8, 8, struct tenon_state *);
FIELD(tenon_draft, tokens, 16, 8, const uint32_t *);
FIELD(tenon_draft, n_unchanged, 24, 4, uint32_t);
FIELD(tenon_draft, max_proposed, 28, 4, uint32_t);
FIELD(tenon_draft, proposed, 32, 8, uint32_t *);
FIELD(tenon_draft, scores, 40, 8, float *);
FIELD(tenon_draft, n_proposed, 48, 4, uint32_t);

AT_LEAST(TENON_HIDDEN_SIZE, 32);
FIELD(tenon_hidden, size, 0, 4, uint32_t);
FIELD(tenon_hidden, position, 4, 4, uint32_t);
FIELD(tenon_hidden, n_rows, 8, 4, uint32_t);
FIELD(tenon_hidden, width, 12, 4, uint32_t);
FIELD(tenon_hidden, tokens, 16, 8, const uint32_t *);
FIELD(tenon_hidden, taps, 24, 8, const float *const *);

AT_LEAST(TENON_DRAFTER_SIZE, 72);
FIELD(tenon_drafter, size, 0, 4, uint32_t);
FIELD(tenon_drafter, reserved, 4, 4, uint32_t);
FIELD(tenon_drafter, fields, 8, 8, const char *const *);
FIELD(tenon_drafter, open, 16, 8, int32_t (*)(const struct tenon_host *host, const struct tenon_vocabulary *vocabulary, struct tenon_strategy **strategy, struct tenon_error *err));
FIELD(tenon_drafter, close, 24, 8, void (*)(struct tenon_strategy *strategy));
FIELD(tenon_drafter, begin, 32, 8, int32_t (*)(struct tenon_strategy *strategy, const struct tenon_request *request, struct tenon_state **state, struct tenon_error *err));
FIELD(tenon_drafter, end, 40, 8, void (*)(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens));
FIELD(tenon_drafter, propose, 48, 8, int32_t (*)(struct tenon_strategy *strategy, struct tenon_draft *const *drafts, uint32_t n_drafts, struct tenon_error *err));
FIELD(tenon_drafter, taps, 56, 8, uint32_t (*)(struct tenon_strategy *strategy, const uint32_t **layers));
FIELD(tenon_drafter, observe, 64, 8, void (*)(struct tenon_state *state, const struct tenon_hidden *hidden));

AT_LEAST(TENON_GRAMMAR_SIZE, 112);
FIELD(tenon_grammar, size, 0, 4, uint32_t);
FIELD(tenon_grammar, reserved, 4, 4, uint32_t);
FIELD(tenon_grammar, fields, 8, 8, const char *const *);
FIELD(tenon_grammar, open, 16, 8, int32_t (*)(const struct tenon_host *host, const struct tenon_vocabulary *vocabulary, struct tenon_strategy **strategy, struct tenon_error *err));
FIELD(tenon_grammar, close, 24, 8, void (*)(struct tenon_strategy *strategy));
FIELD(tenon_grammar, compile, 32, 8, int32_t (*)(struct tenon_strategy *strategy, const char *const *values, struct tenon_rules **rules, struct tenon_error *err));
FIELD(tenon_grammar, free_rules, 40, 8, void (*)(struct tenon_rules *rules));
FIELD(tenon_grammar, begin, 48, 8, int32_t (*)(struct tenon_rules *rules, struct tenon_state **state, struct tenon_error *err));
FIELD(tenon_grammar, end, 56, 8, void (*)(struct tenon_state *state));
FIELD(tenon_grammar, fill_mask, 64, 8, int32_t (*)(struct tenon_state *state, uint32_t *allowed, struct tenon_error *err));
FIELD(tenon_grammar, consume, 72, 8, int32_t (*)(struct tenon_state *state, uint32_t token, struct tenon_error *err));
FIELD(tenon_grammar, wind_back, 80, 8, void (*)(struct tenon_state *state, uint32_t n_tokens));
FIELD(tenon_grammar, clone, 88, 8, int32_t (*)(const struct tenon_state *state, struct tenon_state **copy, struct tenon_error *err));
FIELD(tenon_grammar, can_stop, 96, 8, int32_t (*)(struct tenon_state *state));
FIELD(tenon_grammar, forced_tokens, 104, 8, uint32_t (*)(struct tenon_state *state, uint32_t *tokens, uint32_t max_tokens));

AT_LEAST(TENON_DELTA_SIZE, 40);
FIELD(tenon_delta, size, 0, 4, uint32_t);
FIELD(tenon_delta, site, 4, 4, uint32_t);
FIELD(tenon_delta, first_column, 8, 4, uint32_t);
FIELD(tenon_delta, width, 12, 4, uint32_t);
FIELD(tenon_delta, down, 16, 8, const float *);
FIELD(tenon_delta, up, 24, 8, const float *);
FIELD(tenon_delta, rank, 32, 4, uint32_t);
FIELD(tenon_delta, scale, 36, 4, float);

AT_LEAST(TENON_ADAPTER_SIZE, 16);
FIELD(tenon_adapter, size, 0, 4, uint32_t);
FIELD(tenon_adapter, n_deltas, 4, 4, uint32_t);
FIELD(tenon_adapter, deltas, 8, 8, const struct tenon_delta *const *);

AT_LEAST(TENON_LORA_SIZE, 16);
FIELD(tenon_lora, size, 0, 4, uint32_t);
FIELD(tenon_lora, reserved, 4, 4, uint32_t);
FIELD(tenon_lora, load_adapter, 8, 8, int32_t (*)(struct tenon_instance *instance, uint32_t slot, const struct tenon_adapter *adapter, struct tenon_error *err));

AT_LEAST(TENON_TARGET_SIZE, 32);
FIELD(tenon_target, size, 0, 4, uint32_t);
FIELD(tenon_target, n_layers, 4, 4, uint32_t);
FIELD(tenon_target, embedding, 8, 8, const struct tenon_tensor *);
FIELD(tenon_target, head, 16, 8, const struct tenon_tensor *);
FIELD(tenon_target, program, 24, 8, const struct tenon_program *);

AT_LEAST(TENON_MODEL_SPEC_SIZE, 56);
FIELD(tenon_model_spec, size, 0, 4, uint32_t);
FIELD(tenon_model_spec, n_skipped, 4, 4, uint32_t);
FIELD(tenon_model_spec, skipped, 8, 8, const uint32_t *);
FIELD(tenon_model_spec, source, 16, 8, const char *);
FIELD(tenon_model_spec, program, 24, 8, const struct tenon_program *);
FIELD(tenon_model_spec, max_rows, 32, 4, uint32_t);
FIELD(tenon_model_spec, max_wanted_rows, 36, 4, uint32_t);
FIELD(tenon_model_spec, kv_tokens, 40, 4, uint32_t);
FIELD(tenon_model_spec, head, 44, 4, uint32_t);
FIELD(tenon_model_spec, n_kept_runs, 48, 4, uint32_t);
FIELD(tenon_model_spec, max_tracks, 52, 4, uint32_t);

AT_LEAST(TENON_MODEL_INFO_SIZE, 48);
FIELD(tenon_model_info, size, 0, 4, uint32_t);
FIELD(tenon_model_info, max_rows, 4, 4, uint32_t);
FIELD(tenon_model_info, max_wanted_rows, 8, 4, uint32_t);
FIELD(tenon_model_info, max_parts, 12, 4, uint32_t);
FIELD(tenon_model_info, max_context, 16, 4, uint32_t);
FIELD(tenon_model_info, n_taps, 20, 4, uint32_t);
FIELD(tenon_model_info, taps, 24, 8, const uint32_t *);
FIELD(tenon_model_info, input_widths, 32, 8, uint32_t [2]);
FIELD(tenon_model_info, block_tokens, 40, 4, uint32_t);
FIELD(tenon_model_info, mask_token, 44, 4, uint32_t);

AT_LEAST(TENON_PART_SIZE, 24);
FIELD(tenon_part, size, 0, 4, uint32_t);
FIELD(tenon_part, position, 4, 4, uint32_t);
FIELD(tenon_part, track, 8, 8, struct tenon_track *);
FIELD(tenon_part, n_rows, 16, 4, uint32_t);
FIELD(tenon_part, n_wanted, 20, 4, uint32_t);

AT_LEAST(TENON_RUN_SIZE, 56);
FIELD(tenon_run, size, 0, 4, uint32_t);
FIELD(tenon_run, n_parts, 4, 4, uint32_t);
FIELD(tenon_run, parts, 8, 8, const struct tenon_part *const *);
FIELD(tenon_run, tokens, 16, 8, const uint32_t *);
FIELD(tenon_run, inputs, 24, 8, const float *const *);
FIELD(tenon_run, best, 32, 8, uint32_t *);
FIELD(tenon_run, chances, 40, 8, float *);
FIELD(tenon_run, outputs, 48, 8, const float *const *);

AT_LEAST(TENON_MODELS_SIZE, 88);
FIELD(tenon_models, size, 0, 4, uint32_t);
FIELD(tenon_models, reserved, 4, 4, uint32_t);
FIELD(tenon_models, target, 8, 8, int32_t (*)(const struct tenon_host *host, const struct tenon_target **target, struct tenon_error *err));
FIELD(tenon_models, tensor, 16, 8, int32_t (*)(const struct tenon_host *host, const char *source, const char *name, const struct tenon_tensor **tensor, struct tenon_error *err));
FIELD(tenon_models, open, 24, 8, int32_t (*)(const struct tenon_host *host, const struct tenon_model_spec *spec, struct tenon_model **model, struct tenon_error *err));
FIELD(tenon_models, close, 32, 8, void (*)(struct tenon_model *model));
FIELD(tenon_models, describe, 40, 8, const struct tenon_model_info *(*)(struct tenon_model *model));
FIELD(tenon_models, new_track, 48, 8, int32_t (*)(struct tenon_model *model, struct tenon_track **track, struct tenon_error *err));
FIELD(tenon_models, free_track, 56, 8, void (*)(struct tenon_track *track));
FIELD(tenon_models, reserve, 64, 8, int32_t (*)(struct tenon_track *track, uint32_t n_positions, uint32_t *n_held, struct tenon_error *err));
FIELD(tenon_models, run, 72, 8, int32_t (*)(struct tenon_model *model, struct tenon_run *run, struct tenon_error *err));
FIELD(tenon_models, rewind, 80, 8, uint32_t (*)(const struct tenon_track *track, uint32_t position));

AT_LEAST(TENON_RATES_SIZE, 32);
FIELD(tenon_rates, size, 0, 4, uint32_t);
FIELD(tenon_rates, reserved, 4, 4, uint32_t);
FIELD(tenon_rates, read_bytes, 8, 8, uint64_t);
FIELD(tenon_rates, int8_operations, 16, 8, uint64_t);
FIELD(tenon_rates, float_operations, 24, 8, uint64_t);

AT_LEAST(TENON_PEAKS_SIZE, 16);
FIELD(tenon_peaks, size, 0, 4, uint32_t);
FIELD(tenon_peaks, reserved, 4, 4, uint32_t);
FIELD(tenon_peaks, measure, 8, 8, int32_t (*)(struct tenon_device *device, struct tenon_rates *rates, struct tenon_error *err));

AT_LEAST(TENON_PICK_SIZE, 68);
FIELD(tenon_pick, size, 0, 4, uint32_t);
FIELD(tenon_pick, work, 4, 4, uint32_t);
FIELD(tenon_pick, random, 8, 8, uint64_t);
FIELD(tenon_pick, scale, 16, 4, float);
FIELD(tenon_pick, top_p, 20, 4, float);
FIELD(tenon_pick, top_k, 24, 4, uint32_t);
FIELD(tenon_pick, min_weight, 28, 4, uint32_t);
FIELD(tenon_pick, allowed, 32, 8, const uint32_t *);
FIELD(tenon_pick, biased, 40, 8, const uint32_t *);
FIELD(tenon_pick, biases, 48, 8, const float *);
FIELD(tenon_pick, n_biases, 56, 4, uint32_t);
FIELD(tenon_pick, token, 60, 4, uint32_t);
FIELD(tenon_pick, n_top, 64, 4, uint32_t);

AT_LEAST(TENON_PICKED_SIZE, 48);
FIELD(tenon_picked, size, 0, 4, uint32_t);
FIELD(tenon_picked, token, 4, 4, uint32_t);
FIELD(tenon_picked, logit, 8, 4, float);
FIELD(tenon_picked, max, 12, 4, float);
FIELD(tenon_picked, total, 16, 8, uint64_t);
FIELD(tenon_picked, top, 24, 8, const uint32_t *);
FIELD(tenon_picked, top_logits, 32, 8, const float *);
FIELD(tenon_picked, row, 40, 8, const float *);

AT_LEAST(TENON_PICKS_SIZE, 4);
FIELD(tenon_picks, size, 0, 4, uint32_t);

AT_LEAST(TENON_FLEET_SIZE, 48);
FIELD(tenon_fleet, size, 0, 4, uint32_t);
FIELD(tenon_fleet, is_split, 4, 4, uint32_t);
FIELD(tenon_fleet, min_workers, 8, 4, uint32_t);
FIELD(tenon_fleet, max_workers, 12, 4, uint32_t);
FIELD(tenon_fleet, max_running, 16, 4, uint32_t);
FIELD(tenon_fleet, reserved, 20, 4, uint32_t);
FIELD(tenon_fleet, startup_ms, 24, 8, double);
FIELD(tenon_fleet, ttft_target_ms, 32, 8, double);
FIELD(tenon_fleet, itl_target_ms, 40, 8, double);

AT_LEAST(TENON_PASS_SIZE, 160);
FIELD(tenon_pass, size, 0, 4, uint32_t);
FIELD(tenon_pass, worker, 4, 4, uint32_t);
FIELD(tenon_pass, n_passes, 8, 8, double);
FIELD(tenon_pass, end_ms, 16, 8, double);
FIELD(tenon_pass, wall_ms, 24, 8, double);
FIELD(tenon_pass, prefill_requests, 32, 8, double);
FIELD(tenon_pass, prefill_tokens, 40, 8, double);
FIELD(tenon_pass, prefill_kv_tokens, 48, 8, double);
FIELD(tenon_pass, prefill_variance, 56, 8, double);
FIELD(tenon_pass, decode_requests, 64, 8, double);
FIELD(tenon_pass, decode_kv_tokens, 72, 8, double);
FIELD(tenon_pass, decode_variance, 80, 8, double);
FIELD(tenon_pass, queued_prefill_requests, 88, 8, double);
FIELD(tenon_pass, queued_prefill_tokens, 96, 8, double);
FIELD(tenon_pass, queued_prefill_kv_tokens, 104, 8, double);
FIELD(tenon_pass, queued_prefill_variance, 112, 8, double);
FIELD(tenon_pass, queued_decode_requests, 120, 8, double);
FIELD(tenon_pass, queued_decode_kv_tokens, 128, 8, double);
FIELD(tenon_pass, queued_decode_variance, 136, 8, double);
FIELD(tenon_pass, kv_use, 144, 8, double);
FIELD(tenon_pass, kv_pool_tokens, 152, 8, double);

AT_LEAST(TENON_POOL_SIZE, 32);
FIELD(tenon_pool, size, 0, 4, uint32_t);
FIELD(tenon_pool, n_active, 4, 4, uint32_t);
FIELD(tenon_pool, n_total, 8, 4, uint32_t);
FIELD(tenon_pool, n_draining, 12, 4, uint32_t);
FIELD(tenon_pool, n_passes, 16, 8, uint64_t);
FIELD(tenon_pool, passes, 24, 8, const struct tenon_pass *const *);

AT_LEAST(TENON_TRAFFIC_SIZE, 72);
FIELD(tenon_traffic, size, 0, 4, uint32_t);
FIELD(tenon_traffic, reserved, 4, 4, uint32_t);
FIELD(tenon_traffic, duration_ms, 8, 8, double);
FIELD(tenon_traffic, requests, 16, 8, double);
FIELD(tenon_traffic, mean_input_tokens, 24, 8, double);
FIELD(tenon_traffic, mean_output_tokens, 32, 8, double);
FIELD(tenon_traffic, mean_ttft_ms, 40, 8, double);
FIELD(tenon_traffic, mean_itl_ms, 48, 8, double);
FIELD(tenon_traffic, mean_accepted_tokens, 56, 8, double);
FIELD(tenon_traffic, cache_hit_rate, 64, 8, double);

AT_LEAST(TENON_TICK_SIZE, 40);
FIELD(tenon_tick, size, 0, 4, uint32_t);
FIELD(tenon_tick, reserved, 4, 4, uint32_t);
FIELD(tenon_tick, now_ms, 8, 8, double);
FIELD(tenon_tick, prefill, 16, 8, const struct tenon_pool *);
FIELD(tenon_tick, decode, 24, 8, const struct tenon_pool *);
FIELD(tenon_tick, traffic, 32, 8, const struct tenon_traffic *);

AT_LEAST(TENON_DECISION_SIZE, 24);
FIELD(tenon_decision, size, 0, 4, uint32_t);
FIELD(tenon_decision, decided, 4, 4, uint32_t);
FIELD(tenon_decision, prefill_workers, 8, 4, uint32_t);
FIELD(tenon_decision, decode_workers, 12, 4, uint32_t);
FIELD(tenon_decision, next_tick_ms, 16, 8, double);

AT_LEAST(TENON_PLANNER_SIZE, 40);
FIELD(tenon_planner, size, 0, 4, uint32_t);
FIELD(tenon_planner, reserved, 4, 4, uint32_t);
FIELD(tenon_planner, open, 8, 8, int32_t (*)(const struct tenon_host *host, const struct tenon_fleet *fleet, struct tenon_planning **self, struct tenon_error *err));
FIELD(tenon_planner, close, 16, 8, void (*)(struct tenon_planning *self));
FIELD(tenon_planner, initial_tick_ms, 24, 8, double (*)(struct tenon_planning *self));
FIELD(tenon_planner, on_tick, 32, 8, int32_t (*)(struct tenon_planning *self, const struct tenon_tick *tick, struct tenon_decision *decision, struct tenon_error *err));

AT_LEAST(TENON_ERROR_SIZE, 1024);
FIELD(tenon_error, size, 0, 4, uint32_t);
FIELD(tenon_error, status, 4, 4, int32_t);
FIELD(tenon_error, message, 8, 1016, char [1016]);

AT_LEAST(TENON_HOST_SIZE, 40);
FIELD(tenon_host, size, 0, 4, uint32_t);
FIELD(tenon_host, abi_min, 4, 4, uint32_t);
FIELD(tenon_host, abi_max, 8, 4, uint32_t);
FIELD(tenon_host, reserved, 12, 4, uint32_t);
FIELD(tenon_host, version, 16, 8, const char *);
FIELD(tenon_host, extension, 24, 8, const void *(*)(const struct tenon_host *host, const char *id));
FIELD(tenon_host, log, 32, 8, void (*)(const struct tenon_host *host, uint32_t level, const char *message));

AT_LEAST(TENON_SETTINGS_SIZE, 16);
FIELD(tenon_settings, size, 0, 4, uint32_t);
FIELD(tenon_settings, reserved, 4, 4, uint32_t);
FIELD(tenon_settings, get, 8, 8, const char *(*)(const struct tenon_host *host, const char *key));

AT_LEAST(TENON_PLUGIN_SIZE, 56);
FIELD(tenon_plugin, size, 0, 4, uint32_t);
FIELD(tenon_plugin, abi, 4, 4, uint32_t);
FIELD(tenon_plugin, kind, 8, 4, uint32_t);
FIELD(tenon_plugin, reserved, 12, 4, uint32_t);
FIELD(tenon_plugin, name, 16, 8, const char *);
FIELD(tenon_plugin, version, 24, 8, const char *);
FIELD(tenon_plugin, features, 32, 8, const char *const *);
FIELD(tenon_plugin, required_host_features, 40, 8, const char *const *);
FIELD(tenon_plugin, extension, 48, 8, const void *(*)(const char *id));

AT_LEAST(TENON_EDIT_SIZE, 36);
FIELD(tenon_edit, size, 0, 4, uint32_t);
FIELD(tenon_edit, n_biases, 4, 4, uint32_t);
FIELD(tenon_edit, biased, 8, 8, const uint32_t *);
FIELD(tenon_edit, biases, 16, 8, const float *);
FIELD(tenon_edit, allowed, 24, 8, const uint32_t *);
FIELD(tenon_edit, forced, 32, 4, uint32_t);

AT_LEAST(TENON_VERDICT_SIZE, 32);
FIELD(tenon_verdict, size, 0, 4, uint32_t);
FIELD(tenon_verdict, kind, 4, 4, uint32_t);
FIELD(tenon_verdict, n_open, 8, 4, uint32_t);
FIELD(tenon_verdict, n_tokens, 12, 4, uint32_t);
FIELD(tenon_verdict, note, 16, 8, uint64_t);
FIELD(tenon_verdict, reason, 24, 8, const char *);

AT_LEAST(TENON_PROCESSOR_SIZE, 88);
FIELD(tenon_processor, size, 0, 4, uint32_t);
FIELD(tenon_processor, reserved, 4, 4, uint32_t);
FIELD(tenon_processor, fields, 8, 8, const char *const *);
FIELD(tenon_processor, open, 16, 8, int32_t (*)(const struct tenon_host *host, const struct tenon_vocabulary *vocabulary, struct tenon_strategy **strategy, struct tenon_error *err));
FIELD(tenon_processor, close, 24, 8, void (*)(struct tenon_strategy *strategy));
FIELD(tenon_processor, begin, 32, 8, int32_t (*)(struct tenon_strategy *strategy, const struct tenon_request *request, struct tenon_state **state, uint32_t *needs, struct tenon_error *err));
FIELD(tenon_processor, end, 40, 8, void (*)(struct tenon_state *state));
FIELD(tenon_processor, adjust, 48, 8, int32_t (*)(struct tenon_state *state, float *logits, struct tenon_edit *edit, struct tenon_error *err));
FIELD(tenon_processor, accept, 56, 8, int32_t (*)(struct tenon_state *state, uint32_t token, float logprob, struct tenon_verdict *verdict, struct tenon_error *err));
FIELD(tenon_processor, wind_back, 64, 8, void (*)(struct tenon_state *state, uint32_t n_tokens));
FIELD(tenon_processor, clone, 72, 8, int32_t (*)(const struct tenon_state *state, struct tenon_state **copy, struct tenon_error *err));
FIELD(tenon_processor, recall, 80, 8, void (*)(struct tenon_state *state, uint64_t note));

AT_LEAST(TENON_TENSOR_SIZE, 48);
FIELD(tenon_tensor, size, 0, 4, uint32_t);
FIELD(tenon_tensor, type, 4, 4, uint32_t);
FIELD(tenon_tensor, n_rows, 8, 8, uint64_t);
FIELD(tenon_tensor, n_columns, 16, 8, uint64_t);
FIELD(tenon_tensor, row_bytes, 24, 8, uint64_t);
FIELD(tenon_tensor, name, 32, 8, const char *);
FIELD(tenon_tensor, read, 40, 8, int32_t (*)(const struct tenon_tensor *tensor, uint64_t first_row, uint64_t n_rows, void *out, struct tenon_error *err));

AT_LEAST(TENON_VALUE_SIZE, 12);
FIELD(tenon_value, size, 0, 4, uint32_t);
FIELD(tenon_value, width, 4, 4, uint32_t);
FIELD(tenon_value, rows, 8, 4, uint32_t);

AT_LEAST(TENON_OPERAND_SIZE, 16);
FIELD(tenon_operand, size, 0, 4, uint32_t);
FIELD(tenon_operand, value, 4, 4, uint32_t);
FIELD(tenon_operand, first_column, 8, 4, uint32_t);
FIELD(tenon_operand, width, 12, 4, uint32_t);

AT_LEAST(TENON_OP_SIZE, 40);
FIELD(tenon_op, size, 0, 4, uint32_t);
FIELD(tenon_op, kind, 4, 4, uint32_t);
FIELD(tenon_op, layer, 8, 4, uint32_t);
FIELD(tenon_op, output, 12, 4, uint32_t);
FIELD(tenon_op, n_inputs, 16, 4, uint32_t);
FIELD(tenon_op, reserved, 20, 4, uint32_t);
FIELD(tenon_op, inputs, 24, 8, const struct tenon_operand *const *);
FIELD(tenon_op, attributes, 32, 8, const void *);

AT_LEAST(TENON_EMBED_SIZE, 20);
FIELD(tenon_embed, size, 0, 4, uint32_t);
FIELD(tenon_embed, index, 4, 4, uint32_t);
FIELD(tenon_embed, table, 8, 8, const struct tenon_tensor *);
FIELD(tenon_embed, scale, 16, 4, float);

AT_LEAST(TENON_NORM_SIZE, 36);
FIELD(tenon_norm, size, 0, 4, uint32_t);
FIELD(tenon_norm, kind, 4, 4, uint32_t);
FIELD(tenon_norm, weight, 8, 8, const struct tenon_tensor *);
FIELD(tenon_norm, bias, 16, 8, const struct tenon_tensor *);
FIELD(tenon_norm, group_width, 24, 4, uint32_t);
FIELD(tenon_norm, epsilon, 28, 4, float);
FIELD(tenon_norm, weight_offset, 32, 4, float);

AT_LEAST(TENON_LINEAR_SIZE, 24);
FIELD(tenon_linear, size, 0, 4, uint32_t);
FIELD(tenon_linear, adapter_site, 4, 4, uint32_t);
FIELD(tenon_linear, weight, 8, 8, const struct tenon_tensor *);
FIELD(tenon_linear, bias, 16, 8, const struct tenon_tensor *);

AT_LEAST(TENON_ROPE_SIZE, 28);
FIELD(tenon_rope, size, 0, 4, uint32_t);
FIELD(tenon_rope, pairing, 4, 4, uint32_t);
FIELD(tenon_rope, frequencies, 8, 8, const float *);
FIELD(tenon_rope, head_width, 16, 4, uint32_t);
FIELD(tenon_rope, rotated_width, 20, 4, uint32_t);
FIELD(tenon_rope, scale, 24, 4, float);

AT_LEAST(TENON_ATTEND_SIZE, 40);
FIELD(tenon_attend, size, 0, 4, uint32_t);
FIELD(tenon_attend, cache_group, 4, 4, uint32_t);
FIELD(tenon_attend, n_heads, 8, 4, uint32_t);
FIELD(tenon_attend, n_kv_heads, 12, 4, uint32_t);
FIELD(tenon_attend, key_width, 16, 4, uint32_t);
FIELD(tenon_attend, value_width, 20, 4, uint32_t);
FIELD(tenon_attend, scale, 24, 4, float);
FIELD(tenon_attend, soft_cap, 28, 4, float);
FIELD(tenon_attend, window, 32, 4, uint32_t);
FIELD(tenon_attend, bidirectional, 36, 4, uint32_t);

AT_LEAST(TENON_ACT_SIZE, 8);
FIELD(tenon_act, size, 0, 4, uint32_t);
FIELD(tenon_act, activation, 4, 4, uint32_t);

AT_LEAST(TENON_ADD_SIZE, 8);
FIELD(tenon_add, size, 0, 4, uint32_t);
FIELD(tenon_add, scale, 4, 4, float);

AT_LEAST(TENON_ROUTE_SIZE, 12);
FIELD(tenon_route, size, 0, 4, uint32_t);
FIELD(tenon_route, n_chosen, 4, 4, uint32_t);
FIELD(tenon_route, over_chosen, 8, 4, uint32_t);

AT_LEAST(TENON_EXPERTS_SIZE, 36);
FIELD(tenon_experts, size, 0, 4, uint32_t);
FIELD(tenon_experts, n_experts, 4, 4, uint32_t);
FIELD(tenon_experts, gate, 8, 8, const struct tenon_tensor *);
FIELD(tenon_experts, up, 16, 8, const struct tenon_tensor *);
FIELD(tenon_experts, down, 24, 8, const struct tenon_tensor *);
FIELD(tenon_experts, activation, 32, 4, uint32_t);

AT_LEAST(TENON_CONV1D_SIZE, 20);
FIELD(tenon_conv1d, size, 0, 4, uint32_t);
FIELD(tenon_conv1d, cache_group, 4, 4, uint32_t);
FIELD(tenon_conv1d, weight, 8, 8, const struct tenon_tensor *);
FIELD(tenon_conv1d, activation, 16, 4, uint32_t);

AT_LEAST(TENON_DELTA_RULE_SIZE, 48);
FIELD(tenon_delta_rule, size, 0, 4, uint32_t);
FIELD(tenon_delta_rule, cache_group, 4, 4, uint32_t);
FIELD(tenon_delta_rule, rates, 8, 8, const struct tenon_tensor *);
FIELD(tenon_delta_rule, biases, 16, 8, const struct tenon_tensor *);
FIELD(tenon_delta_rule, n_key_heads, 24, 4, uint32_t);
FIELD(tenon_delta_rule, n_value_heads, 28, 4, uint32_t);
FIELD(tenon_delta_rule, key_width, 32, 4, uint32_t);
FIELD(tenon_delta_rule, value_width, 36, 4, uint32_t);
FIELD(tenon_delta_rule, head_order, 40, 4, uint32_t);
FIELD(tenon_delta_rule, scale, 44, 4, float);

AT_LEAST(TENON_CACHE_GROUP_SIZE, 12);
FIELD(tenon_cache_group, size, 0, 4, uint32_t);
FIELD(tenon_cache_group, kind, 4, 4, uint32_t);
FIELD(tenon_cache_group, window, 8, 4, uint32_t);

AT_LEAST(TENON_PROGRAM_SIZE, 64);
FIELD(tenon_program, size, 0, 4, uint32_t);
FIELD(tenon_program, n_values, 4, 4, uint32_t);
FIELD(tenon_program, n_ops, 8, 4, uint32_t);
FIELD(tenon_program, n_cache_groups, 12, 4, uint32_t);
FIELD(tenon_program, n_inputs, 16, 4, uint32_t);
FIELD(tenon_program, n_outputs, 20, 4, uint32_t);
FIELD(tenon_program, values, 24, 8, const struct tenon_value *const *);
FIELD(tenon_program, ops, 32, 8, const struct tenon_op *const *);
FIELD(tenon_program, cache_groups, 40, 8, const struct tenon_cache_group *const *);
FIELD(tenon_program, inputs, 48, 8, const uint32_t *);
FIELD(tenon_program, outputs, 56, 8, const uint32_t *);

AT_LEAST(TENON_VOCABULARY_SIZE, 40);
FIELD(tenon_vocabulary, size, 0, 4, uint32_t);
FIELD(tenon_vocabulary, n_tokens, 4, 4, uint32_t);
FIELD(tenon_vocabulary, bytes, 8, 8, const char *);
FIELD(tenon_vocabulary, offsets, 16, 8, const uint32_t *);
FIELD(tenon_vocabulary, flags, 24, 8, const uint8_t *);
FIELD(tenon_vocabulary, think_start, 32, 4, uint32_t);
FIELD(tenon_vocabulary, think_end, 36, 4, uint32_t);

AT_LEAST(TENON_REQUEST_SIZE, 48);
FIELD(tenon_request, size, 0, 4, uint32_t);
FIELD(tenon_request, n_prompt, 4, 4, uint32_t);
FIELD(tenon_request, prompt, 8, 8, const uint32_t *);
FIELD(tenon_request, values, 16, 8, const char *const *);
FIELD(tenon_request, max_tokens, 24, 4, uint32_t);
FIELD(tenon_request, in_thinking, 28, 4, uint32_t);
FIELD(tenon_request, scope, 32, 16, uint64_t [2]);

AT_LEAST(TENON_SIMULATED_SIZE, 32);
FIELD(tenon_simulated, size, 0, 4, uint32_t);
FIELD(tenon_simulated, is_illustrative, 4, 4, uint32_t);
FIELD(tenon_simulated, context, 8, 4, uint32_t);
FIELD(tenon_simulated, kv_tokens, 12, 4, uint32_t);
FIELD(tenon_simulated, kv_bytes_per_token, 16, 8, uint64_t);
FIELD(tenon_simulated, doubling_position, 24, 8, double);

AT_LEAST(TENON_TIMING_SIZE, 32);
FIELD(tenon_timing, size, 0, 4, uint32_t);
FIELD(tenon_timing, reserved, 4, 4, uint32_t);
FIELD(tenon_timing, describe, 8, 8, const struct tenon_simulated *(*)(struct tenon_device *device));
FIELD(tenon_timing, stop_sleeping, 16, 8, void (*)(struct tenon_device *device));
FIELD(tenon_timing, step_ns, 24, 8, uint64_t (*)(struct tenon_instance *instance));

CONSTANT(TENON_DEVICE_CPU, 0);
CONSTANT(TENON_DEVICE_GPU, 1);
CONSTANT(TENON_DEVICE_OTHER, 2);
CONSTANT(TENON_KV_F16, 0);
CONSTANT(TENON_KV_Q8_0, 1);
CONSTANT(TENON_MAX_RANK, 512);
CONSTANT(TENON_HEAD_NONE, 0);
CONSTANT(TENON_HEAD_MTP, 1);
CONSTANT(TENON_HEAD_DFLASH, 2);
CONSTANT(TENON_MAX_TOP, 20);
CONSTANT(TENON_PICKED_TOKEN, 2147483648);
CONSTANT(TENON_PICK_DRAW, 1);
CONSTANT(TENON_PICK_SCORE, 2);
CONSTANT(TENON_PICK_ROW, 4);
CONSTANT(TENON_DECIDED_PREFILL, 1);
CONSTANT(TENON_DECIDED_DECODE, 2);
CONSTANT(TENON_DECIDED_NEXT_TICK, 4);
CONSTANT(TENON_ABI_MAJOR, 1);
AT_LEAST(TENON_ABI_MINOR, 0);
CONSTANT(TENON_NO_TOKEN, 4294967295);
CONSTANT(TENON_OK, 0);
CONSTANT(TENON_EINVAL, 1);
CONSTANT(TENON_ENOMEM, 2);
CONSTANT(TENON_EIO, 3);
CONSTANT(TENON_ENOTFOUND, 4);
CONSTANT(TENON_EUNSUPPORTED, 5);
CONSTANT(TENON_EUNAVAILABLE, 6);
CONSTANT(TENON_ELIMIT, 7);
CONSTANT(TENON_EBUSY, 8);
CONSTANT(TENON_ECANCELLED, 9);
CONSTANT(TENON_EDEVICE, 10);
CONSTANT(TENON_EINTERNAL, 11);
CONSTANT(TENON_LOG_DEBUG, 1);
CONSTANT(TENON_LOG_INFO, 2);
CONSTANT(TENON_LOG_WARNING, 3);
CONSTANT(TENON_LOG_ERROR, 4);
CONSTANT(TENON_KIND_BACKEND, 1);
CONSTANT(TENON_KIND_DRAFTER, 2);
CONSTANT(TENON_KIND_LOGIT_PROCESSOR, 3);
CONSTANT(TENON_KIND_GRAMMAR, 4);
CONSTANT(TENON_KIND_PLANNER, 5);
CONSTANT(TENON_NEEDS_LOGITS, 1);
CONSTANT(TENON_NEEDS_LOGPROB, 2);
CONSTANT(TENON_NEEDS_VERDICTS, 4);
CONSTANT(TENON_GO_ON, 0);
CONSTANT(TENON_STOP, 1);
CONSTANT(TENON_ROLL_BACK, 2);
CONSTANT(TENON_TYPE_F32, 0);
CONSTANT(TENON_TYPE_F16, 1);
CONSTANT(TENON_TYPE_Q4_0, 2);
CONSTANT(TENON_TYPE_Q4_1, 3);
CONSTANT(TENON_TYPE_Q5_0, 6);
CONSTANT(TENON_TYPE_Q5_1, 7);
CONSTANT(TENON_TYPE_Q8_0, 8);
CONSTANT(TENON_TYPE_Q2_K, 10);
CONSTANT(TENON_TYPE_Q3_K, 11);
CONSTANT(TENON_TYPE_Q4_K, 12);
CONSTANT(TENON_TYPE_Q5_K, 13);
CONSTANT(TENON_TYPE_Q6_K, 14);
CONSTANT(TENON_TYPE_IQ4_NL, 20);
CONSTANT(TENON_TYPE_IQ4_XS, 23);
CONSTANT(TENON_TYPE_BF16, 30);
CONSTANT(TENON_TYPE_MXFP4, 39);
CONSTANT(TENON_ROWS_ALL, 0);
CONSTANT(TENON_ROWS_WANTED, 1);
CONSTANT(TENON_OP_EMBED, 1);
CONSTANT(TENON_OP_NORM, 2);
CONSTANT(TENON_OP_LINEAR, 3);
CONSTANT(TENON_OP_ROPE, 4);
CONSTANT(TENON_OP_ATTEND, 5);
CONSTANT(TENON_OP_ACT, 6);
CONSTANT(TENON_OP_ADD, 7);
CONSTANT(TENON_OP_CONCAT, 8);
CONSTANT(TENON_OP_PICK, 9);
CONSTANT(TENON_OP_ROUTE, 10);
CONSTANT(TENON_OP_EXPERTS, 11);
CONSTANT(TENON_OP_CONV1D, 12);
CONSTANT(TENON_OP_DELTA_RULE, 13);
CONSTANT(TENON_EMBED_BY_TOKEN, 0);
CONSTANT(TENON_EMBED_BY_POSITION, 1);
CONSTANT(TENON_NORM_RMS, 0);
CONSTANT(TENON_NORM_LAYER, 1);
CONSTANT(TENON_NORM_L2, 2);
CONSTANT(TENON_ROPE_HALVES, 0);
CONSTANT(TENON_ROPE_ADJACENT, 1);
CONSTANT(TENON_ACT_IDENTITY, 0);
CONSTANT(TENON_ACT_SILU, 1);
CONSTANT(TENON_ACT_GELU_TANH, 2);
CONSTANT(TENON_ACT_SIGMOID, 3);
CONSTANT(TENON_ACT_RELU, 4);
CONSTANT(TENON_HEADS_GROUPED, 0);
CONSTANT(TENON_HEADS_TILED, 1);
CONSTANT(TENON_CACHE_FULL, 0);
CONSTANT(TENON_CACHE_WINDOWED, 1);
CONSTANT(TENON_CACHE_RECURRENT, 2);
CONSTANT(TENON_TOKEN_SPECIAL, 1);
CONSTANT(TENON_TOKEN_END, 2);
CONSTANT(TENON_TOKEN_NUMERIC, 4);
CONSTANT(TENON_TOKEN_SENTENCE_END, 8);
CONSTANT(TENON_TOKEN_MID_WORD, 16);
CONSTANT(TENON_TOKEN_ENDS_IN_WORD, 32);

ID(TENON_BACKEND_ID, "tenon.backend/1");
ID(TENON_DRAFTER_ID, "tenon.drafter/1");
ID(TENON_GRAMMAR_ID, "tenon.grammar/1");
ID(TENON_LORA_ID, "tenon.lora/1");
ID(TENON_MODELS_ID, "tenon.models/1");
ID(TENON_PEAKS_ID, "tenon.peaks/1");
ID(TENON_PICKS_ID, "tenon.picks/1");
ID(TENON_PLANNER_ID, "tenon.planner/1");
ID(TENON_SETTINGS_ID, "tenon.settings/1");
ID(TENON_PROCESSOR_ID, "tenon.processor/1");
ID(TENON_TIMING_ID, "tenon.timing/1");
