/* The ways in which a generated job takes memory. kinds.py says what each should cost. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define PAGE (4 * KIB)

/* The exit status of a job that could not do as it was told. */
#define BROKEN 99
#define MUST(condition) ((condition) ? (void)0 : (perror("broken: " #condition), exit(BROKEN)))

/* Returns the bytes that one unit of a kind should cost. A driver's buffers are the kind SOURCE/MODE of buffers.h. */
size_t unit_of(const char *kind);
void take(const char *kind, size_t units);
/* Makes this process map the board's model files from `offset` on, so that no two workers map the same pages. */
void map_models_from(size_t offset);
/* Reads every page that has been filled through a mapping, as a forked worker that shares them does. */
void read_mappings(void);
/* Forgets what has been taken, since it is the parent's to give back. */
void disown(void);
/* Gives back all that has been taken, or with `only_names` just what would outlast the process. */
void give_back(bool only_names);
/* Removes the SysV segments and queues that any job has left. */
void remove_leftovers(void);
