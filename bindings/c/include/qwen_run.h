/* The C interface of qwen-run. Generated from bindings/c/src/lib.rs; do not edit.
 *
 * All strings are UTF-8 and end in a NUL. Arguments are only borrowed for the call. What a function hands out is the
 * caller's, and is freed with the matching qwen_run_*_free. Every function may be called from any thread, but not in
 * the child of a fork() that followed a load. */

#ifndef QWEN_RUN_H
#define QWEN_RUN_H

#include <stdint.h>

// A switch that ends the requests that were given it.
typedef struct QwenRunCancel QwenRunCancel;

// A loaded model. Requests from several threads share its steps.
typedef struct QwenRunEngine QwenRunEngine;

// How a call ended: one of the QWEN_RUN_ constants. Treat any other value as a failure.
typedef int32_t QwenRunStatus;

// Takes a piece of a reply as JSON, such as {"type": "content", "value": "text"}, which lasts only for the call. The
// types are thinking, content, logprob and retry; pass over any other. Return 0 to go on, or else to cancel. It must
// not throw or longjmp.
typedef int32_t (*QwenRunOnEvent)(const char *event, void *context);

// The model is loaded, or the answer is usable.
#define QWEN_RUN_OK 0

// A download, the device or the disk failed, or memory ran out.
#define QWEN_RUN_FAILED 1

// An argument, an option, the schema or the model's file is wrong.
#define QWEN_RUN_BAD_INPUT 2

// The answer is cut, invalid, rejected, held for review or a refusal.
#define QWEN_RUN_UNUSABLE 3

// The request was cancelled.
#define QWEN_RUN_CANCELLED 4

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0". Do not free it.
const char *qwen_run_version(void);

// Loads a model, downloading it if need be. `settings` is a JSON object such as {"device": "cpu"}, or NULL.
//
// On QWEN_RUN_OK, `*engine` is the engine and `*error` is NULL. Otherwise `*engine` is NULL and `*error` is a message.
//
// # Safety
// `model` and `settings` are NULL or strings. `engine` and `error` are NULL or may be written.
QwenRunStatus qwen_run_load(const char *model,
                            const char *settings,
                            struct QwenRunEngine **engine,
                            char **error);

// Answers `request`, a JSON object such as {"prompt": "Who paid?", "schema": {"type": "string"}}, and waits for the end.
//
// On QWEN_RUN_OK, QWEN_RUN_UNUSABLE and QWEN_RUN_CANCELLED, `*reply` is the report as JSON, and otherwise a message.
//
// # Safety
// `engine` and `cancel` are NULL or stay alive during the call. `request` is NULL or a string. `reply` is NULL or may be
// written.
QwenRunStatus qwen_run_generate(const struct QwenRunEngine *engine,
                                const char *request,
                                const struct QwenRunCancel *cancel,
                                char **reply);

// The same as qwen_run_generate, but calls `on_event` with each piece and `context`, on the calling thread.
//
// # Safety
// As for qwen_run_generate. `on_event` is NULL or may be called with `context`.
QwenRunStatus qwen_run_stream(const struct QwenRunEngine *engine,
                              const char *request,
                              const struct QwenRunCancel *cancel,
                              QwenRunOnEvent on_event,
                              void *context,
                              char **reply);

// A switch that is not yet thrown.
struct QwenRunCancel *qwen_run_cancel_new(void);

// Ends the requests that have this switch, now or later, within one step. A signal handler may call it.
//
// # Safety
// `cancel` is NULL or alive.
void qwen_run_cancel(const struct QwenRunCancel *cancel);

// Frees a switch.
//
// # Safety
// `cancel` is NULL or from qwen_run_cancel_new, and no call uses it now or later.
void qwen_run_cancel_free(struct QwenRunCancel *cancel);

// Frees an engine's weights, cache and threads.
//
// # Safety
// `engine` is NULL or from qwen_run_load, and no call uses it now or later.
void qwen_run_engine_free(struct QwenRunEngine *engine);

// Frees a report or a message.
//
// # Safety
// `string` is NULL or was handed out by this library, is unchanged, and is not used again.
void qwen_run_string_free(char *string);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* QWEN_RUN_H */
