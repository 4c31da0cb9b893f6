#include "ranks.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "comm.h"
#include "refusal.hpp"

namespace freshet_lammps {
namespace {

std::string failure_of(const std::function<void()>& action) {
  try {
    action();
    return "";
  } catch (const Refusal& refusal) {
    return refusal.what();
  } catch (const std::bad_alloc&) {
    return "Out of memory. Use fewer ranks on each node.";
  }
}

bool all_equal(const std::vector<std::string>& messages) {
  return std::equal(messages.begin() + 1, messages.end(), messages.begin());
}

}  // namespace

int Ranks::me() const { return comm_->me; }

int Ranks::count() const { return comm_->nprocs; }

std::vector<std::string> Ranks::gather(const std::string& message) const {
  std::string packet;
  if (!message.empty()) packet.append(reinterpret_cast<const char*>(&comm_->me), sizeof(int)).append(message);
  const auto receive = [](int size, char* bytes, void* messages) {
    if (size == 0) return;
    int sender;
    std::memcpy(&sender, bytes, sizeof sender);
    static_cast<std::string*>(messages)[sender].assign(bytes + sizeof sender, bytes + size);
  };
  std::vector<std::string> messages(comm_->nprocs);
  comm_->ring(int(packet.size()), 1, packet.data(), 0, receive, nullptr, messages.data());
  return messages;
}

bool Ranks::agree_on(const std::string& message) const { return all_equal(gather(message)); }

std::string Ranks::first_message(const std::string& message) const {
  const std::vector<std::string> all = gather(message);
  if (all_equal(all)) return all[0];
  const auto first = std::find_if(all.begin(), all.end(), [](const std::string& one) { return !one.empty(); });
  return text("On rank ", first - all.begin(), ": ", *first);
}

void Ranks::all_or_none(const std::function<void()>& action) const {
  if (const std::string failure = first_message(failure_of(action)); !failure.empty()) refuse(failure);
}

std::string Ranks::from_first(const std::function<std::string()>& produce) const {
  std::string result;
  const std::string failure = gather(failure_of([&] {
    if (me() == 0) result = produce();
  }))[0];
  if (!failure.empty()) refuse(failure);
  return std::move(gather(result)[0]);
}

void Ranks::send(void* items, size_t item_size, std::vector<int> receivers, Receive receive) const {
  constexpr int kPointToPoint = 0, kNotSorted = 0;
  const auto arrive = [](int count, char* bytes, int& sends_back, int*&, char*&, void* receive) {
    (*static_cast<Receive*>(receive))(bytes, count);
    return sends_back = 0;
  };
  char* unused = nullptr;
  comm_->rendezvous(kPointToPoint, int(receivers.size()), static_cast<char*>(items), int(item_size), kNotSorted,
                    receivers.data(), arrive, kNotSorted, unused, 0, &receive);
}

std::vector<Ranks::Letter> Ranks::deliver(std::vector<Letter> letters) const {
  std::vector<int> receivers;
  for (Letter& letter : letters) receivers.push_back(std::exchange(letter.rank, me()));
  std::vector<Letter> received;
  send(letters.data(), sizeof(Letter), std::move(receivers), [&](const char* bytes, int count) {
    const auto* first = reinterpret_cast<const Letter*>(bytes);
    received.assign(first, first + count);
  });
  return received;
}

}  // namespace freshet_lammps
