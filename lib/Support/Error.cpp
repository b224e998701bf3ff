#include "ingot/Support/Error.h"

char ingot::UserError::ID;
