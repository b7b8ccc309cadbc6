/* kinds.h: every kind of lifecycle event. The names are a contract with whoever reads them. */
#ifndef EVENTS_KINDS_H
#define EVENTS_KINDS_H

/* clang-format off */
#define EVENT_KINDS(X) \
    X(RUNTIME_RESOLUTION_STARTED,      runtime_resolution_started,            native_runtime, INFO) \
    X(RUNTIME_RESOLUTION_COMPLETED,    runtime_resolution_completed,          native_runtime, INFO) \
    X(RUNTIME_RESOLUTION_FAILED,       runtime_resolution_failed,             native_runtime, ERROR) \
    X(NATIVE_LIBRARY_LOADED,           native_library_loaded,                 native_runtime, INFO) \
    X(NATIVE_LIBRARY_REJECTED,         native_library_rejected,               native_runtime, WARNING) \
    X(NATIVE_LIBRARY_UNAVAILABLE,      native_library_unavailable,            native_runtime, INFO) \
    X(ABI_ESTABLISHED,                 abi_feature_compatibility_established, native_runtime, INFO) \
    X(ABI_FAILED,                      abi_feature_compatibility_failed,      native_runtime, WARNING) \
    X(RUNTIME_INITIALIZED,             runtime_initialized,                   native_runtime, INFO) \
    X(RUNTIME_STOPPING,                runtime_stopping,                      native_runtime, INFO) \
    X(RUNTIME_STOPPED,                 runtime_stopped,                       native_runtime, INFO) \
    X(RUNTIME_CRASHED,                 runtime_crashed,                       native_runtime, ERROR) \
    \
    X(MODEL_QUEUED,                model_queued,                model_preparation, INFO) \
    X(MODEL_RESOLUTION_STARTED,    model_resolution_started,    model_preparation, INFO) \
    X(MODEL_RESOLUTION_COMPLETED,  model_resolution_completed,  model_preparation, INFO) \
    X(MODEL_RESOLUTION_FAILED,     model_resolution_failed,     model_preparation, ERROR) \
    X(MODEL_DOWNLOAD_STARTED,      model_download_started,      model_preparation, INFO) \
    X(MODEL_DOWNLOAD_PROGRESS,     model_download_progress,     model_preparation, DEBUG) \
    X(MODEL_DOWNLOAD_COMPLETED,    model_download_completed,    model_preparation, INFO) \
    X(MODEL_DOWNLOAD_FAILED,       model_download_failed,       model_preparation, ERROR) \
    X(MODEL_DOWNLOAD_CANCELLED,    model_download_cancelled,    model_preparation, INFO) \
    X(MODEL_PREPARATION_STARTED,   model_preparation_started,   model_preparation, INFO) \
    X(MODEL_PREPARATION_PROGRESS,  model_preparation_progress,  model_preparation, DEBUG) \
    X(MODEL_PREPARATION_COMPLETED, model_preparation_completed, model_preparation, INFO) \
    X(MODEL_PREPARATION_FAILED,    model_preparation_failed,    model_preparation, ERROR) \
    X(MODEL_PREPARATION_CANCELLED, model_preparation_cancelled, model_preparation, INFO) \
    \
    X(MODEL_LOAD_REQUESTED,            model_load_requested,            model_loading, INFO) \
    X(MODEL_LOAD_STARTED,              model_load_started,              model_loading, INFO) \
    X(MODEL_LOAD_PHASE_CHANGED,        model_load_phase_changed,        model_loading, INFO) \
    X(MODEL_LOAD_PROGRESS,             model_load_progress,             model_loading, DEBUG) \
    X(BACKEND_DEVICE_SELECTED,         backend_device_selected,         model_loading, INFO) \
    X(MODEL_MEMORY_ALLOCATION_SUMMARY, model_memory_allocation_summary, model_loading, INFO) \
    X(MODEL_MEMORY_PRESSURE,           model_memory_pressure,           model_loading, WARNING) \
    X(NATIVE_MODEL_LOAD_COMPLETED,     native_model_load_completed,     model_loading, INFO) \
    X(MODEL_LOAD_FAILED,               model_load_failed,               model_loading, ERROR) \
    X(MODEL_LOAD_CANCELLED,            model_load_cancelled,            model_loading, INFO) \
    \
    X(NATIVE_MODEL_LOADED,                 native_model_loaded,                 model_availability, INFO) \
    X(RUST_BACKEND_INITIALIZATION_STARTED, rust_backend_initialization_started, model_availability, INFO) \
    X(MODEL_AVAILABLE,                     model_available,                     model_availability, INFO) \
    X(MODEL_DEGRADED,                      model_degraded,                      model_availability, WARNING) \
    X(MODEL_UNAVAILABLE,                   model_unavailable,                   model_availability, ERROR) \
    X(MODEL_RECOVERY_STARTED,              model_recovery_started,              model_availability, WARNING) \
    X(MODEL_RECOVERY_COMPLETED,            model_recovery_completed,            model_availability, INFO) \
    X(MODEL_RECOVERY_FAILED,               model_recovery_failed,               model_availability, ERROR) \
    X(MODEL_CAPACITY_CHANGED,              model_capacity_changed,              model_availability, INFO) \
    \
    X(UNLOAD_REQUESTED,           unload_requested,           model_unloading, INFO) \
    X(UNLOAD_STARTED,             unload_started,             model_unloading, INFO) \
    X(SESSION_DRAINING_STARTED,   session_draining_started,   model_unloading, INFO) \
    X(SESSION_DRAINING_COMPLETED, session_draining_completed, model_unloading, INFO) \
    X(UNLOAD_COMPLETED,           unload_completed,           model_unloading, INFO) \
    X(UNLOAD_FAILED,              unload_failed,              model_unloading, ERROR) \
    X(FORCED_UNLOAD,              forced_unload,              model_unloading, WARNING) \
    \
    X(STAGE_STARTING,               stage_starting,               stage_topology, INFO) \
    X(STAGE_LOADING,                stage_loading,                stage_topology, INFO) \
    X(STAGE_READY,                  stage_ready,                  stage_topology, INFO) \
    X(STAGE_DEGRADED,               stage_degraded,               stage_topology, WARNING) \
    X(STAGE_UNAVAILABLE,            stage_unavailable,            stage_topology, ERROR) \
    X(STAGE_STOPPING,               stage_stopping,               stage_topology, INFO) \
    X(STAGE_STOPPED,                stage_stopped,                stage_topology, INFO) \
    X(STAGE_FAILED,                 stage_failed,                 stage_topology, ERROR) \
    X(TOPOLOGY_ASSEMBLING,          topology_assembling,          stage_topology, INFO) \
    X(TOPOLOGY_READY,               topology_ready,               stage_topology, INFO) \
    X(TOPOLOGY_DEGRADED,            topology_degraded,            stage_topology, WARNING) \
    X(TOPOLOGY_UNAVAILABLE,         topology_unavailable,         stage_topology, ERROR) \
    X(STAGE_CONNECTION_ESTABLISHED, stage_connection_established, stage_topology, INFO) \
    X(STAGE_CONNECTION_LOST,        stage_connection_lost,        stage_topology, WARNING) \
    X(STAGE_CONNECTION_RECOVERED,   stage_connection_recovered,   stage_topology, INFO) \
    \
    X(SESSION_REQUESTED,                  session_requested,                  session, DEBUG) \
    X(SESSION_CREATED,                    session_created,                    session, DEBUG) \
    X(SESSION_ACTIVE,                     session_active,                     session, DEBUG) \
    X(SESSION_IDLE,                       session_idle,                       session, DEBUG) \
    X(SESSION_RESTORED_FROM_PREFIX_CACHE, session_restored_from_prefix_cache, session, DEBUG) \
    X(SESSION_RESTORED_FROM_CHECKPOINT,   session_restored_from_checkpoint,   session, DEBUG) \
    X(SESSION_TRIMMED,                    session_trimmed,                    session, DEBUG) \
    X(SESSION_RESET,                      session_reset,                      session, DEBUG) \
    X(SESSION_DRAINING,                   session_draining,                   session, DEBUG) \
    X(SESSION_CLOSED,                     session_closed,                     session, DEBUG) \
    X(SESSION_FAILED,                     session_failed,                     session, DEBUG) \
    X(SESSION_ABANDONED,                  session_abandoned,                  session, DEBUG) \
    X(SESSION_REUSABLE,                   session_reusable,                   session, DEBUG) \
    X(SESSION_RECLAIMED,                  session_reclaimed,                  session, DEBUG)

enum event_kind {
#define AS_ENUM(constant, name, family, severity) EVENT_##constant,
    EVENT_KINDS(AS_ENUM)
#undef AS_ENUM
    N_EVENT_KINDS
};
/* clang-format on */

#endif
