/*
 * Charges each block I/O to the process that caused it, rather than to whoever submitted it.
 *
 *   dirty.bpf.h     a process dirties a folio           -> who owns each dirty folio
 *   journal.bpf.h   a process changes metadata          -> its share of the transaction
 *   submit.bpf.h    any task submits a bio              -> the bio's origin, from those or from the task
 *   complete.bpf.h  the device completes it             -> an event for each origin in the request
 *
 * Each of those says where it is blind. What cannot be traced is reported as unknown, with its bytes.
 */

#include "probes/sets/io/peer.bpf.h"
#include "probes/sets/io/submit.bpf.h"
