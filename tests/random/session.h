// The work of the process that has the context.
#ifndef SESSION_H
#define SESSION_H

#include "child.h"

// Describes the device, and makes the context and the kernels.
void open_session(bool ignores_table);
void run_and_check(const Program *program);
// The failure that the last program has noted, which is then forgotten.
Outcome take_failure(void);

#endif
