#include "halo/team.hpp"

#include <algorithm>

#include "halo/waiting.hpp"

namespace freshet::halo {

std::vector<std::string> Team::gather(const std::string& message) const {
  std::vector<freshet_message> all(size);
  if (gather_(context_, {message.data(), message.size()}, all.data()) != 0) {
    fail(FRESHET_INTERRUPTED, "The ranks could not gather their messages.");
  }
  std::vector<std::string> messages(size);
  for (int r = 0; r < size; ++r) {
    if (all[r].size > 0) messages[r].assign(static_cast<const char*>(all[r].bytes), all[r].size);
  }
  return messages;
}

bool Team::any(bool condition) const {
  const std::vector<std::string> all = gather(condition ? "1" : "");
  return std::count(all.begin(), all.end(), "1") > 0;
}

void Team::together(const std::function<void()>& action) const {
  constexpr char kCause = 'c', kSilence = 's';
  std::string own;
  try {
    action();
  } catch (const Silence& silence) {
    own = text(kSilence, silence.what());
  } catch (const std::bad_alloc&) {
    own = text(kCause, "Its buffers do not fit into memory.");
  } catch (const std::exception& error) {
    own = text(kCause, error.what());
  }
  const std::vector<std::string> all = gather(own);
  for (const char kind : {kCause, kSilence}) {
    const auto first = std::find_if(all.begin(), all.end(), [&](const std::string& one) { return one[0] == kind; });
    if (first == all.end()) continue;
    const bool everywhere = std::count(all.begin(), all.end(), *first) == size;
    throw RouteFailure((everywhere ? "" : text("On rank ", first - all.begin(), ": ")) + first->substr(1));
  }
}

}  // namespace freshet::halo
