/*
 * Charges each block I/O to the process that caused it, rather than to whoever submitted it.
 *
 *   dirty.bpf.h     a process dirties a folio           -> who owns each dirty folio
 *   journal.bpf.h   a process changes metadata          -> its share of the transaction
 *   submit.bpf.h    any task submits a bio              -> the bio's origin, from those or from the task
 *   complete.bpf.h  the device completes it             -> an event for each origin in the request
 *   unseen.bpf.h    it ended, and no hook ran           -> the same, from what its submission showed
 *   review.bpf.h    user space asks                     -> entries that are no longer needed are removed
 *
 * Each of those says where it is blind. What cannot be traced is reported as unknown, with its bytes.
 */

#include "probes/sets/io/peer.bpf.h"
#include "probes/sets/io/review.bpf.h"
#include "probes/sets/io/submit.bpf.h"
