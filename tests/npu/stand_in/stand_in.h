// What the parts of the stand-in share.
#pragma once

#include <functional>
#include <string>

namespace stand_in {

// Work runs when the device is waited for, with its memory open. It gives an error's text, or nothing.
void launch(std::function<std::string()> work);
// Sets the text that aclGetRecentErrMsg gives, and returns a status that is not success.
int fail(const std::string& message);
// This thread's, as the machine numbers it. It is -1 until one is selected.
int card();
// Launches a function of operators.py. The arguments are Python literals, each with a comma after it.
void launch_operator(const std::string& name, const std::string& arguments);

}  // namespace stand_in
