#include "context_free/recognizer.hpp"

namespace constrain::context_free {

Recognizer::Recognizer(std::shared_ptr<const ContextFreeMachine> machine,
                       std::optional<int32_t> prefix)
    : machine_(std::move(machine)), stepper_(machine_->language(), machine_->tries(), INT32_MAX) {
  int32_t row = stepper_.parser.start();
  if (prefix) {
    stepper_.language.terminals.at(*prefix);
    row = stepper_.parser.after_terminal(row, *prefix);
  }
  readings_.plain.push_back({row, kBetween});
}

void Recognizer::note_token(int32_t terminal, size_t characters) {
  for (const int32_t row : stepper_.rows_after_token(
           readings_, [&](int32_t expected) { return expected == terminal; })) {
    rows_after_tokens_.emplace(offset_ + characters, row);
  }
}

bool Recognizer::read(char32_t character) {
  std::string bytes;
  append_utf8(bytes, character);
  for (const char byte : bytes) stepper_.step_byte(readings_, byte);
  const auto [first, last] = rows_after_tokens_.equal_range(++offset_);
  for (auto one = first; one != last; ++one) add_new(readings_.plain, {one->second, kBetween});
  rows_after_tokens_.erase(first, last);
  // Rows cannot be united where greedy terminals read on for one another.
  if (readings_.plain.size() > kManyReadings && !stepper_.language.has_greedy) unite_rows();
  return !readings_.empty() || !rows_after_tokens_.empty();
}

void Recognizer::unite_rows() {
  std::map<int32_t, std::vector<int32_t>> rows_by_state;
  for (const Reading reading : readings_.plain) rows_by_state[reading.state].push_back(reading.row);
  readings_.plain.clear();
  for (const auto& [state, rows] : rows_by_state)
    readings_.plain.push_back({stepper_.parser.united(rows), state});
}

}  // namespace constrain::context_free
