#pragma once

#include <string_view>

namespace actorflow {

/// Prints a line of progress or a warning on standard error. If that is closed, full or a pipe with no
/// reader, the line is dropped and the work goes on.
void print_note(std::string_view line);

/// For a terminal: replaces the line of status, which the next note erases. An empty one erases it now.
void show_status(std::string_view line);

}  // namespace actorflow
