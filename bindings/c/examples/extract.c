/* Extracts a payment from a sentence, and prints the report. Usage: extract MODEL */

#include <stdio.h>

#include "qwen_run.h"

static const char *REQUEST =
    "{\"prompt\": \"On March 5, 2025, Alice Moore paid 3,960 yen for two umbrellas.\","
    " \"ground\": true, \"temperature\": 0,"
    " \"schema\": {\"type\": \"object\", \"required\": [\"person\", \"yen\"], \"additionalProperties\": false,"
    "  \"properties\": {\"person\": {\"type\": \"string\", \"maxLength\": 40, \"description\": \"Who paid\"},"
    "                   \"yen\": {\"type\": \"integer\"}}}}";

int main(int argc, char **argv) {
    QwenRunEngine *engine;
    char *text;
    QwenRunStatus status = qwen_run_load(argc > 1 ? argv[1] : "qwen3:1.7b", NULL, &engine, &text);
    if (status == QWEN_RUN_OK) {
        status = qwen_run_generate(engine, REQUEST, NULL, &text);
    }
    fprintf(status == QWEN_RUN_OK ? stdout : stderr, "%s\n", text);
    qwen_run_string_free(text);
    qwen_run_engine_free(engine);
    return status;
}
