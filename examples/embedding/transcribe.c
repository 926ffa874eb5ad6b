/* Prints the words in a recording, with their times, as they become final. It pushes the audio a tenth of a second at
 * a time, as a microphone's would come.
 *
 *     cc transcribe.c $(pkg-config --cflags --libs nerv sndfile) -o transcribe
 *     ./transcribe final.safetensors speech.wav [OPTION=VALUE]...
 */
#include <nerv.h>
#include <sndfile.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_OPTIONS = 32, MOST_SAMPLES = 4800 };

static nerv_status print_final_words(nerv_recognizer *recognizer) {
    const nerv_transcript *transcript;
    nerv_status status = nerv_recognizer_take_words(recognizer, &transcript);
    for (size_t i = 0; status == NERV_OK && i < transcript->word_count; i++) {
        const nerv_word *word = &transcript->words[i];
        printf("%7.2f %7.2f  %.2f  %s\n", word->start, word->end, word->confidence, word->text);
    }
    fflush(stdout);
    return status;
}

static nerv_status transcribe(nerv_recognizer *recognizer, SNDFILE *audio, int rate) {
    float samples[MOST_SAMPLES];
    sf_count_t count, wanted = rate / 10 < MOST_SAMPLES ? rate / 10 : MOST_SAMPLES;
    nerv_status status = NERV_OK;
    while (status == NERV_OK && (count = sf_read_float(audio, samples, wanted)) > 0) {
        status = nerv_recognizer_push_float(recognizer, samples, (size_t)count);
        if (status == NERV_OK) status = print_final_words(recognizer);
    }
    if (status == NERV_OK) status = nerv_recognizer_end(recognizer);
    return status == NERV_OK ? print_final_words(recognizer) : status;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc - 3 >= MOST_OPTIONS) {
        fprintf(stderr, "Usage: %s MODEL AUDIO [OPTION=VALUE]...\n", argv[0]);
        return EXIT_FAILURE;
    }
    SF_INFO format = {0};
    SNDFILE *audio = sf_open(argv[2], SFM_READ, &format);
    if (!audio || format.channels != 1) {
        fprintf(stderr, "%s: %s\n", argv[2], audio ? "it needs to have one channel" : sf_strerror(NULL));
        if (audio) sf_close(audio);
        return EXIT_FAILURE;
    }

    /* Told the audio's rate, the recognizer resamples it if the model has another. */
    char rate[32];
    snprintf(rate, sizeof rate, "sample_rate=%d", format.samplerate);
    const char *options[MOST_OPTIONS + 1] = {rate};
    for (int i = 3; i < argc; i++) options[i - 2] = argv[i];

    nerv_recognizer *recognizer;
    nerv_status status = nerv_recognizer_open(&recognizer, argv[1], options);
    if (status == NERV_OK) {
        fputs(nerv_recognizer_info(recognizer)->warnings, stderr);
        status = transcribe(recognizer, audio, format.samplerate);
    }
    if (status != NERV_OK) fprintf(stderr, "%s\n", nerv_recognizer_error(recognizer));
    nerv_recognizer_close(recognizer);
    sf_close(audio);
    return status == NERV_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
