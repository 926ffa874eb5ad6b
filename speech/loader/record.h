/* A survey's results as plain data, so that a run that resumes need not read its sets again. A record holds for as long
 * as the stamp of the sources stays the same, and the options that they were opened with. */
#ifndef NERV_RECORD_H
#define NERV_RECORD_H

#include "speech/loader/survey.h"

/* A checksum of the sources' tables, and of the sizes and times of the files that those name. It is 0 where they run
 * commands, whose output may change unseen. */
uint32_t nerv_survey_stamp(const nerv_survey *survey, int threads);

/* The length of the survey's record. */
int64_t nerv_record_words(const nerv_survey *survey);

/* The survey must be complete. */
void nerv_record_survey(int64_t *record, const nerv_survey *survey, uint32_t stamp);

/* Completes a survey that has only begun, unless the record has another stamp or cannot be one of this set. */
bool nerv_recall_survey(nerv_survey *survey, const int64_t *record, int64_t words, uint32_t stamp);

#endif
