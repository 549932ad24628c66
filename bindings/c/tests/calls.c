/* Calls every function rightly and wrongly. It runs in the folder that the example test_models wrote. */

#include <assert.h>
#include <pthread.h>
#include <string.h>

#include "qwen_run.h"

static QwenRunEngine *load(const char *model) {
    QwenRunEngine *engine;
    char *error;
    assert(qwen_run_load(model, "{\"device\": \"cpu\", \"threads\": 1}", &engine, &error) == QWEN_RUN_OK && !error);
    return engine;
}

static void expect(QwenRunEngine *engine, const char *request, QwenRunCancel *cancel, QwenRunStatus status, const char *words) {
    char *reply;
    assert(qwen_run_generate(engine, request, cancel, &reply) == status && strstr(reply, words));
    qwen_run_string_free(reply);
}

static int32_t stop_at_third(const char *event, void *count) {
    assert(strstr(event, "\"type\":\"thinking\""));
    return ++*(int *)count == 3;
}

static QwenRunCancel *shared;

static void *think_for_ever(void *engine) {
    expect(engine, "{\"prompt\": \"?\"}", shared, QWEN_RUN_CANCELLED, "\"finish\":\"cancelled\"");
    return NULL;
}

int main(void) {
    QwenRunEngine *engine = load("thinker.gguf"), *none = engine;
    char *text;
    assert(strchr(qwen_run_version(), '.'));
    assert(qwen_run_load("./absent.gguf", NULL, &none, &text) == QWEN_RUN_BAD_INPUT && !none && strstr(text, "absent"));
    qwen_run_string_free(text);
    assert(qwen_run_load("thinker.gguf", "{\"colour\": 1}", &none, NULL) == QWEN_RUN_BAD_INPUT);
    assert(qwen_run_load(NULL, NULL, NULL, NULL) == QWEN_RUN_BAD_INPUT);

    expect(engine, "{\"prompt\": \"\\ud83d\\u0000\", \"choices\": [\"森\"]}", NULL, QWEN_RUN_OK, "\"content\":\"森\"");
    expect(engine, "{\"prompt\": \"?\", \"regex\": \"[0-9]{50}\", \"max_tokens\": 4}", NULL, QWEN_RUN_UNUSABLE, "incomplete");
    expect(engine, "{\"prompt\": \"?\", \"temprature\": 0}", NULL, QWEN_RUN_BAD_INPUT, "temperature");
    expect(engine, "{\"prompt\"", NULL, QWEN_RUN_BAD_INPUT, "the request");
    expect(engine, "\xff", NULL, QWEN_RUN_BAD_INPUT, "UTF-8");
    expect(engine, NULL, NULL, QWEN_RUN_BAD_INPUT, "NULL");
    expect(NULL, "{}", NULL, QWEN_RUN_BAD_INPUT, "NULL");
    qwen_run_engine_free(engine);

    engine = load("seer.gguf");
    const char *one_pixel = "{\"prompt\": \"?\", \"images\": "
                            "[\"Qk06AAAAAAAAADYAAAAoAAAAAQAAAAEAAAABABgAAAAAAAQAAAAAAAAAAAAAAAAAAAAAAAAAAAD/AA==\"]}";
    expect(engine, one_pixel, NULL, QWEN_RUN_OK, "Ann");
    expect(engine, "{\"prompt\": \"?\", \"images\": [\"AAAA\"]}", NULL, QWEN_RUN_BAD_INPUT, "image 1");
    qwen_run_engine_free(engine);

    engine = load("endless.gguf");
    shared = qwen_run_cancel_new();
    pthread_t thread;
    assert(pthread_create(&thread, NULL, think_for_ever, engine) == 0);
    for (int round = 0; round < 2; round++) {
        int count = 0;
        assert(qwen_run_stream(engine, "{\"prompt\": \"?\"}", shared, stop_at_third, &count, NULL) == QWEN_RUN_CANCELLED);
        assert(count == 3);
    }
    qwen_run_cancel(shared);
    assert(pthread_join(thread, NULL) == 0);
    qwen_run_cancel_free(shared);
    qwen_run_engine_free(engine);

    qwen_run_cancel(NULL);
    qwen_run_cancel_free(NULL);
    qwen_run_engine_free(NULL);
    qwen_run_string_free(NULL);
    return 0;
}
