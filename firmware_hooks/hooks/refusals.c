/* Counts the allocations that are refused, and tells those that the program needed from its probes.
 *
 * The count is in the process's slot, where it outlasts a kill and an exec. */
#include "hooks.h"

/* So many get a record each. A program may try again without end. */
#define MAX_RECORDS 100
/* From here on a size is a negative number or an overflow, as in the tests of an allocator's wrappers. */
#define IMPOSSIBLE_BYTES (sizeof(size_t) == 8 ? SIZE_MAX / 4 : SIZE_MAX - SIZE_MAX / 16)
/* Each step of a search asks for at least this fraction of the one before. */
#define STEEPEST_STEP 16

/* The last refusal, if it may be a step in a search for the most that can be had, and the counts before that began. */
static struct dp_refusal search_step;
static struct dp_refusals before_search;

void dp_refusals_reset(void) {
  struct dp_refusals *refusals = &dp_session.peak.slot->refusals;
  refusals->largest.counter = refusals->last.counter = 0;
  search_step.bytes = 0;
}

static bool continues_search(struct dp_refusal refusal) {
  return refusal.counter == search_step.counter && refusal.bytes < search_step.bytes &&
         refusal.bytes >= search_step.bytes / STEEPEST_STEP;
}

static void count(struct dp_refusals *refusals, struct dp_refusal refusal) {
  bool is_absurd = refusal.bytes >= DP_ABSURD_BYTES;
  uint32_t *of_its_kind = is_absurd ? &refusals->absurd : &refusals->needed;
  /* One that was needed comes before any that is absurd. */
  bool is_first_needed = !is_absurd && !refusals->needed, is_rival = !is_absurd || !refusals->needed;
  if (is_first_needed || (is_rival && refusal.bytes > refusals->largest.bytes)) refusals->largest = refusal;
  refusals->last = refusal;
  *of_its_kind += *of_its_kind < UINT32_MAX;
}

/* Adds a refusal to the counts, and returns false if it is a probe. */
static bool add(struct dp_refusals *refusals, struct dp_refusal refusal, enum dp_kind kind) {
  if (continues_search(refusal)) {
    *refusals = before_search;
    refusals->has_probed = true;
    search_step = refusal;
    return false;
  }
  before_search = *refusals;
  search_step = refusal.bytes >= DP_ABSURD_BYTES ? refusal : (struct dp_refusal){0};
  /* An operator new throws, which may end the program whatever the size was. */
  if (refusal.bytes >= IMPOSSIBLE_BYTES && kind != DP_NEW && kind != DP_NEW_ARRAY) return false;
  count(refusals, refusal);
  return true;
}

void dp_note_refusal(const struct dp_tag *tag, size_t size, uintptr_t site, enum dp_kind kind) {
  static unsigned records;
  dp_thread.was_refused = true;
  uint32_t counter = dp_current_stack_counter(site, kind, 0, size);
  dp_thread.was_refused = false;
  dp_session_lock();
  struct dp_refusals *refusals = &dp_session.peak.slot->refusals;
  bool wants_record = add(refusals, (struct dp_refusal){.bytes = size, .counter = counter}, kind) &&
                      (tag || records < MAX_RECORDS);
  records += wants_record;
  dp_session.peak.profile->largest_refusal = refusals->largest;
  dp_session.peak.profile->last_refusal = refusals->last;
  dp_session_unlock();
  if (wants_record) dp_note_allocation(tag, 0, size, counter);
}
