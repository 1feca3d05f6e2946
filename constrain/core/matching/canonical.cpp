#include "matching/canonical.hpp"

#include "support/characters.hpp"

namespace constrain {
namespace {

// Each bounds the time for a new state to a fraction of a millisecond.
constexpr size_t kMostTrials = 4096, kMostBranches = 96;
// With more next bytes than this, the text is free rather than one of a few words.
constexpr size_t kMostNextBytes = 25;
// Bytes so far past the longest token do not change which token comes first.
constexpr size_t kLookahead = 12;

// Whether a tokenizer may see both as a part of one word, one number or one run of blanks.
bool are_alike(char left, char right) {
  const auto kind = [](char byte) {
    return is_letter(byte) ? 1 : is_digit(byte) ? 2 : is_blank(byte) ? 3 : 0;
  };
  return kind(left) != 0 && kind(left) == kind(right);
}

// A tokenizer joins a mark to the word after it, unless another mark comes before: `_id` is one
// token, and `{"_id` is three. A branch is cut without the text before it, so both have to stay.
bool begins_with_mark_and_word(std::string_view text) {
  return text.size() > 1 && !is_word_byte(text[0]) && !is_blank(text[0]) && is_letter(text[1]);
}

bool has(const std::vector<Token>& tokens, Token token) {
  return std::find(tokens.begin(), tokens.end(), token) != tokens.end();
}

// In lower case, in capitals, and with one capital. In a short or mixed word, the case has a
// meaning.
std::vector<std::string> other_cases(std::string_view word) {
  constexpr size_t kShortestWord = 3;
  const size_t start = word.find_first_not_of(' ');
  if (start == word.npos || word.size() - start < kShortestWord) return {};
  std::string lower(word), upper(word), capitalized;
  for (char& byte : lower) byte = folded(byte);
  for (char& byte : upper)
    byte = is_capital(static_cast<char>(byte - 32)) ? static_cast<char>(byte - 32) : byte;
  capitalized = upper.substr(0, start + 1) + lower.substr(start + 1);
  std::vector<std::string> cases{lower, capitalized, upper};
  const auto end = std::remove(cases.begin(), cases.end(), word);
  if (end == cases.end()) return {};
  cases.erase(std::unique(cases.begin(), end), cases.end());
  return cases;
}

}  // namespace

Branches::Branches(const Grammar& grammar, const MachineState& state, bool first)
    : machine_(grammar.machine()),
      trie_(grammar.index().trie(first)),
      index_(grammar.index()),
      is_first_(first),
      is_at_value_(is_within_value(machine_, state)) {
  if (!follow(state, Trie::kRoot, false)) branches_.clear();
}

Branches::Steps Branches::steps(const MachineState& state, const ByteSet& candidates, size_t most) {
  Steps found;
  candidates.each_until([&](char byte) {
    ++trials_;
    if (auto next = machine_.after(state, {&byte, 1})) found.emplace_back(byte, std::move(next));
    return found.size() > most;
  });
  return found.size() > most ? Steps() : found;
}

bool Branches::follow(const MachineState& state, uint32_t node, bool has_chosen) {
  const size_t beyond = text_.size() - trie_[node].depth, earlier = beginnings_.size();
  const char last = text_.empty() ? '\0' : text_.back();
  const ByteSet candidates = machine_.candidates(state);
  const bool may_end = machine_.is_complete(state), is_space = text_ == " ";
  // Text that is forced is always followed. A choice is followed only within a word.
  const bool may_branch = (text_.empty() || is_space || is_letter(last)) && beyond == 0 &&
                          candidates.size() <= kMostNextBytes;
  // What chooses among keys, or among marks, is left alone.
  const bool is_undeciding = !has_chosen || is_space;
  const bool is_judged = is_undeciding || is_within_value(machine_, state);
  bool is_open = false;
  candidates.each_until([&](char byte) { return is_open = are_alike(last, byte); });
  Steps next;
  if (beyond < kLookahead && (is_judged || (is_open && earlier > 0)) &&
      !machine_.takes_whole_tokens(state))
    next = steps(state, candidates, may_branch ? kMostNextBytes : !may_end);

  const bool ends_here = may_end || next.empty();
  is_open &= next.empty();
  if (ends_here && earlier > 0) branches_.push_back({text_, is_open, beginnings_});
  for (uint32_t place = trie_[node].begin; beyond == 0 && place < trie_[node].own_end; ++place) {
    const Token token = trie_.token(place);
    (is_judged && !ends_here ? beginnings_ : kept_).push_back(token);
    if (is_undeciding) undeciding_.push_back(token);
  }

  has_chosen |= next.size() + may_end > 1;
  for (const auto& [byte, after] : next) {
    const uint32_t child = beyond == 0 ? trie_.child(node, byte) : Trie::kNone;
    text_.push_back(byte);
    if (trials_ > kMostTrials || !follow(*after, child == Trie::kNone ? node : child, has_chosen))
      return false;
    text_.pop_back();
  }
  beginnings_.resize(earlier);
  return branches_.size() <= kMostBranches;
}

OddTokens Branches::odd_tokens(const std::vector<std::vector<Token>>& cuts) const {
  OddTokens found;
  std::vector<Token> kept = kept_;
  for (size_t index = 0; index < branches_.size(); ++index) {
    const auto& [text, is_open, beginnings] = branches_[index];
    // The last token of an open branch may change with what comes next.
    if (cuts.at(index).size() > is_open) {
      if (!has(found.own, cuts[index].front())) found.own.push_back(cuts[index].front());
    } else {
      kept.insert(kept.end(), beginnings.begin(), beginnings.end());
    }
    if (!begins_with_mark_and_word(text)) continue;
    for (const Token token : beginnings) {
      if (index_.text(token, is_first_) == text.substr(0, 1)) kept.push_back(token);
    }
  }
  for (const Branch& branch : branches_) {
    for (const Token token : branch.beginnings) {
      if (has(kept, token) || has(found.own, token)) continue;
      (has(undeciding_, token) ? found.needless : found.deciding).push_back(token);
      kept.push_back(token);
    }
  }
  for (const Token token : is_at_value_ ? found.own : std::vector<Token>()) {
    if (token >= index_.size()) continue;
    for (const std::string& text : other_cases(index_.text(token, is_first_).value_or(""))) {
      const uint32_t node = trie_.find(text);
      for (uint32_t place = trie_[node].begin; node != Trie::kNone && place < trie_[node].own_end;
           ++place)
        found.other_cases.emplace_back(token, trie_.token(place));
    }
  }
  return found;
}

}  // namespace constrain
