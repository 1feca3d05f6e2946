#include "matching/canonical.hpp"

#include "support/characters.hpp"

namespace constrain {
namespace {

// Later bytes do not change which token comes first.
constexpr size_t kLongestText = 48;
// With more than so many bytes after a space, some are sure to be cut from it, as digits are.
constexpr size_t kMostAfterSpace = 24;

// Whether a tokenizer may see both as a part of one word, one number or one run of blanks.
bool are_alike(uint8_t left, uint8_t right) {
  const auto kind = [](char byte) {
    return is_letter(byte) ? 1 : is_digit(byte) ? 2 : is_blank(byte) ? 3 : 0;
  };
  return kind(left) != 0 && kind(left) == kind(right);
}

// `start` has led to the state.
Suspects::Text with_forced(const Machine& machine, std::string start, StatePointer state) {
  Suspects::Text text{start + follow_forced(machine, state, kLongestText), false};
  if (text.bytes.empty()) return text;
  machine.candidates(*state).each(
      [&](uint8_t byte) { text.is_open |= are_alike(text.bytes.back(), byte); });
  return text;
}

// Empty if the space might as well stand alone.
std::vector<Suspects::Text> texts_after_space(const Machine& machine, const MachineState& state) {
  std::vector<Suspects::Text> texts;
  const StatePointer spaced = machine.after(state, " ");
  if (!spaced || machine.is_complete(*spaced) || machine.takes_whole_tokens(*spaced)) return texts;
  const ByteSet candidates = machine.candidates(*spaced);
  if (candidates.size() > kMostAfterSpace) return texts;
  candidates.each([&](uint8_t byte) {
    const std::string next(1, static_cast<char>(byte));
    if (auto after = machine.after(*spaced, next))
      texts.push_back(with_forced(machine, " " + next, std::move(after)));
  });
  return texts;
}

}  // namespace

void OddTokens::remove_from(uint32_t* words) const {
  if (!std::all_of(own.begin(), own.end(), [&](Token token) { return has_bit(words, token); }))
    return;
  for (const Token token : odd) clear_bit(words, token);
}

Suspects::Suspects(const Grammar& grammar, const StatePointer& state, bool first) {
  const Text forced = with_forced(grammar.machine(), "", state);
  const bool has_forced = forced.bytes.size() > 1;
  texts_ = has_forced ? std::vector{forced} : texts_after_space(grammar.machine(), *state);
  if (texts_.empty()) return;
  const Trie& trie = grammar.index().trie(first);
  uint32_t node = Trie::kRoot;
  for (const char byte : has_forced ? forced.bytes.substr(0, forced.bytes.size() - 1) : " ") {
    if ((node = trie.child(node, byte)) == Trie::kNone) break;
    for (uint32_t place = trie[node].begin; place < trie[node].own_end; ++place)
      tokens_.push_back(trie.token(place));
  }
}

OddTokens Suspects::judge(const std::vector<std::vector<Token>>& cuts) const {
  OddTokens found;
  for (size_t index = 0; index < texts_.size(); ++index) {
    // The last token of an open text may change with what comes next.
    if (cuts.at(index).size() <= texts_[index].is_open) return {};
    found.own.push_back(cuts[index].front());
  }
  std::copy_if(tokens_.begin(), tokens_.end(), std::back_inserter(found.odd), [&](Token token) {
    return std::find(found.own.begin(), found.own.end(), token) == found.own.end();
  });
  return found;
}

}  // namespace constrain
