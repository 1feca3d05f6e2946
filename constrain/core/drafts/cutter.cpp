#include "drafts/cutter.hpp"

#include <tuple>

#include "support/characters.hpp"

namespace constrain {
namespace {

constexpr Token kNoToken = UINT32_MAX;
constexpr size_t kLongestPart = 32;

// Of several with the same text, the last is the ordinary one. The others are fallbacks for bytes.
Token token_at(const Trie& trie, uint32_t node) {
  return trie.ends_token(node) ? trie.token(trie[node].own_end - 1) : kNoToken;
}

// The length and the id of the longest token that the text begins with.
std::pair<size_t, Token> longest_token(const Trie& trie, std::string_view text) {
  std::pair<size_t, Token> found{0, kNoToken};
  uint32_t node = Trie::kRoot;
  for (size_t length = 1; length <= text.size(); ++length) {
    if ((node = trie.child(node, text[length - 1])) == Trie::kNone) break;
    if (trie.ends_token(node)) found = {length, token_at(trie, node)};
  }
  return found;
}

Token token_of(const Trie& trie, std::string_view text) {
  const auto [length, token] = longest_token(trie, text);
  return length == text.size() ? token : kNoToken;
}

size_t part_length(const Trie& trie, std::string_view text, bool parts_indents) {
  const auto run = [&](size_t from, auto test) {
    while (from < text.size() && test(text[from])) ++from;
    return from;
  };
  const auto is_mark = [](char byte) { return !is_word_byte(byte) && !is_blank(byte); };
  if (is_digit(text[0])) return run(0, is_digit);
  if (const size_t blanks = run(0, is_blank); blanks > 1 || (blanks == 1 && text[0] != ' ')) {
    return blanks -
           (parts_indents && blanks > 1 && blanks < text.size() && text[blanks - 1] != '\n');
  }
  if (is_letter(text[0]) || (text.size() > 1 && is_letter(text[1]))) return run(1, is_letter);
  if (text[0] == ' ' && text.size() > 1 && is_digit(text[1])) return run(1, is_digit);
  const size_t marks = run(1, is_mark);
  const bool takes_newline = marks < text.size() && text[marks] == '\n' &&
                             token_of(trie, text.substr(marks - 1, 2)) != kNoToken;
  return takes_newline ? run(marks, [](char byte) { return byte == '\n'; }) : marks;
}

// Adds the tokens of one part, which begins at `offset`. False if it cannot be spelled.
bool join_neighbours(const Trie& trie, std::string_view part, size_t offset, CutText& cut) {
  struct Piece {
    size_t start;
    Token token, with_next;
  };
  std::array<Piece, kLongestPart + 1> pieces;
  size_t count = 0;
  for (size_t start = 0, end; start < part.size(); start = end) {
    for (end = start + 1; end < part.size() && is_continuation(part[end]);) ++end;
    Token token = token_of(trie, part.substr(start, end - start));
    if (token == kNoToken) token = token_of(trie, part.substr(start, (end = start + 1) - start));
    if (token == kNoToken) return false;
    pieces[count++] = {start, token, kNoToken};
  }
  pieces[count].start = part.size();
  const auto look_ahead = [&](size_t index) {
    const size_t start = pieces[index].start;
    pieces[index].with_next =
        index + 1 < count ? token_of(trie, part.substr(start, pieces[index + 2].start - start))
                          : kNoToken;
  };
  for (size_t index = 0; index < count; ++index) look_ahead(index);
  while (true) {
    const auto best = std::min_element(
        pieces.begin(), pieces.begin() + count,
        [](const Piece& left, const Piece& right) { return left.with_next < right.with_next; });
    if (best->with_next == kNoToken) break;
    best->token = best->with_next;
    std::copy(best + 2, pieces.begin() + count-- + 1, best + 1);
    const size_t index = best - pieces.begin();
    look_ahead(index);
    if (index > 0) look_ahead(index - 1);
  }
  for (size_t index = 0; index < count; ++index)
    cut.push_back({pieces[index].token, static_cast<uint32_t>(offset + pieces[index + 1].start)});
  return true;
}

// A name in brackets that is one token, such as `<tool_call>`, is never parted.
std::pair<size_t, Token> marker_at(const Trie& trie, const Markers& markers,
                                   std::string_view text) {
  constexpr size_t kShortestName = 5;
  if (text[0] != '<' && text[0] != '[') return {0, kNoToken};
  for (const auto& [token, name] : markers.entries()) {
    if (starts_with(text, name)) return {name.size(), token};
  }
  const auto found = longest_token(trie, text);
  const bool is_name = found.first >= kShortestName && text[found.first - 1] == text[0] + 2;
  return is_name ? found : std::pair<size_t, Token>{0, kNoToken};
}

}  // namespace

CutText Cutter::cut(std::string_view text, size_t most) const {
  CutText cut;
  for (size_t offset = 0; offset < text.size() && cut.size() < most;) {
    const std::string_view rest = text.substr(offset);
    auto [length, token] = marker_at(trie, markers, rest);
    if (token == kNoToken) {
      std::string_view part =
          rest.substr(0, std::min(part_length(trie, rest, parts_indents), kLongestPart));
      for (size_t end = 1; end < part.size(); ++end) {
        if (marker_at(trie, markers, rest.substr(end)).first > 0) part = part.substr(0, end);
      }
      std::tie(length, token) = longest_token(trie, part);
      // Digits are taken from the left, a few at a time.
      if (length < part.size() && !is_digit(part.back())) {
        if (!join_neighbours(trie, part, offset, cut)) break;
        offset += part.size();
        continue;
      }
    }
    if (token == kNoToken) break;
    cut.push_back({token, static_cast<uint32_t>(offset += length)});
  }
  return cut;
}

}  // namespace constrain
