#include "monitor.h"

void endings_note_reaped(long pid, int status) { (void)pid, (void)status; }
void endings_note_gone(const struct process *process) { (void)process; }
void endings_note_stop(void) {}
