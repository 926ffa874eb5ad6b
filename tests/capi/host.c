/* A program that embeds nerv and minds its own state: host THREADS ROUNDS MODEL RAW_SAMPLES [OPTION]...
 * Each round, each of the threads opens a recognizer and starts an utterance, which another thread ends. It prints the
 * transcripts, and fails if they differ or if anything of the process has changed. */
#include <nerv.h>

#include <dlfcn.h>
#include <fenv.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "not so: %s\n", #condition), exit(EXIT_FAILURE)))

enum { MOST_THREADS = 16, MOST_SAMPLES = 1 << 20, PIECE = 800, STACK_BYTES = 256 << 10, TEXT_BYTES = 1 << 16 };
enum { TRAPS = FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW };

static int16_t samples[MOST_SAMPLES];
static size_t sample_count;
static const char *model;
static const char *const *options;

typedef struct {
    nerv_recognizer *recognizer;
    size_t done;
    char text[TEXT_BYTES];
} job;

static void check(const job *j, nerv_status status) {
    if (status != NERV_OK) fprintf(stderr, "%s\n", nerv_recognizer_error(j->recognizer));
    REQUIRE(status == NERV_OK);
    REQUIRE(fegetround() == FE_UPWARD && uselocale(NULL) == LC_GLOBAL_LOCALE);
}

static void push_until(job *j, size_t stop) {
    for (size_t count; (count = stop - j->done < PIECE ? stop - j->done : PIECE) > 0; j->done += count)
        check(j, nerv_recognizer_push_pcm16(j->recognizer, samples + j->done, count));
}

static void *begin(void *argument) {
    job *j = argument;
    j->done = 0;
    check(j, nerv_recognizer_open(&j->recognizer, model, options));
    push_until(j, sample_count / 2);
    return NULL;
}

static void *end(void *argument) {
    job *j = argument;
    const nerv_transcript *transcript;
    REQUIRE(nerv_recognizer_push_pcm16(j->recognizer, NULL, 1) == NERV_REFUSED);
    REQUIRE(nerv_recognizer_take_outputs(j->recognizer, &(const nerv_outputs *){NULL}) == NERV_REFUSED);
    push_until(j, sample_count);
    check(j, nerv_recognizer_end(j->recognizer));
    check(j, nerv_recognizer_words(j->recognizer, &transcript));
    snprintf(j->text, sizeof j->text, "%s", transcript->text);
    nerv_recognizer_close(j->recognizer);
    return NULL;
}

/* New threads take their rounding and traps from this one. */
static void on_threads(void *(*task)(void *), job *jobs, long count) {
    pthread_t threads[MOST_THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (int i = 0; i < count; i++) REQUIRE(pthread_create(&threads[i], &attributes, task, &jobs[i]) == 0);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    pthread_attr_destroy(&attributes);
}

static void describe_process(char *text) {
    FILE *out = fmemopen(text, TEXT_BYTES, "w");
    for (int number = 1; number < SIGSYS; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        fprintf(out, "%p ", (void *)action.sa_handler);
    }
    for (const char *const *name = (const char *const[]){"lua_close", "nerv_alloc", "cblas_sgemm", NULL}; *name; name++)
        fprintf(out, "%p ", dlsym(RTLD_DEFAULT, *name));
    fprintf(out, "%s ", setlocale(LC_ALL, NULL));
    for (char **variable = environ; *variable; variable++) fprintf(out, "%p ", (void *)*variable);
    fclose(out);
}

int main(int argc, char **argv) {
    REQUIRE(argc >= 5 && setlocale(LC_NUMERIC, ""));
    long threads = strtol(argv[1], NULL, 10), rounds = strtol(argv[2], NULL, 10);
    model = argv[3], options = (const char *const *)argv + 5;
    FILE *audio = fopen(argv[4], "rb");
    REQUIRE(audio && threads <= MOST_THREADS);
    sample_count = fread(samples, sizeof *samples, MOST_SAMPLES, audio);
    fclose(audio);

    static char before[TEXT_BYTES], after[TEXT_BYTES];
    static job jobs[MOST_THREADS];
    describe_process(before);
    fesetround(FE_UPWARD);
    feenableexcept(TRAPS);
    for (int round = 0; round < rounds; round++) {
        on_threads(begin, jobs, threads);
        on_threads(end, jobs, threads);
        for (int i = 0; i < threads; i++) REQUIRE(strcmp(jobs[i].text, jobs[0].text) == 0);
    }
    fesetenv(FE_DFL_ENV);
    describe_process(after);
    REQUIRE(!dlopen("libopenblas.so.0", RTLD_LAZY | RTLD_NOLOAD)); /* which would have started threads */
    REQUIRE(strcmp(before, after) == 0);
    printf("%.1f %s\n", 0.5, jobs[0].text);
    return EXIT_SUCCESS;
}
