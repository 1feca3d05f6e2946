// A finite set of strings: an enum's members or an object's declared keys. They are kept sorted,
// so those that begin with the text read so far are a span, and no trie has to be built.
#pragma once

#include <numeric>
#include <vector>

#include "scalars/decoder.hpp"

namespace constrain {

struct WordSpan {
  uint32_t begin, end;
  bool empty() const { return begin == end; }
};

class Words {
 public:
  Words() = default;
  explicit Words(std::vector<std::string> sorted) : words_(std::move(sorted)) {}

  uint32_t size() const { return static_cast<uint32_t>(words_.size()); }
  WordSpan all() const { return {0, size()}; }
  const std::string& operator[](size_t rank) const { return words_[rank]; }

  bool contains(std::string_view text) const {
    return std::binary_search(words_.begin(), words_.end(), text);
  }
  // The ranks of up to `count` of the shortest words, or of the longest.
  std::vector<uint32_t> by_length(size_t count, bool longest) const {
    std::vector<uint32_t> ranks(size());
    std::iota(ranks.begin(), ranks.end(), 0);
    const auto order = [&](uint32_t rank) {
      return std::pair(longest ? ~words_[rank].size() : words_[rank].size(), rank);
    };
    count = std::min(count, ranks.size());
    std::partial_sort(ranks.begin(), ranks.begin() + count, ranks.end(),
                      [&](uint32_t left, uint32_t right) { return order(left) < order(right); });
    ranks.resize(count);
    return ranks;
  }
  WordSpan with_prefix(std::string_view prefix) const {
    const uint32_t begin = skip(all(), [&](const std::string& word) { return word < prefix; });
    return {begin, skip({begin, size()},
                        [&](const std::string& word) { return starts_with(word, prefix); })};
  }
  // Of words that agree up to byte `offset`, those whose next character is in `range`.
  WordSpan narrow(WordSpan span, size_t offset, CharacterRange range) const {
    span.begin = skip(span, [&](const std::string& word) {
      return word.size() == offset || character_at(word, offset) < range.first;
    });
    span.end = skip(
        span, [&](const std::string& word) { return character_at(word, offset) <= range.last; });
    return span;
  }
  // Whether `test(character, words)` holds for some next character and the words that have it.
  template <typename Test>
  bool any_next(WordSpan span, size_t offset, Test test) const {
    if (ends_at(span, offset)) ++span.begin;
    while (!span.empty()) {
      const char32_t character = character_at(words_[span.begin], offset);
      const uint32_t end = skip(
          span, [&](const std::string& word) { return character_at(word, offset) == character; });
      if (test(character, WordSpan{span.begin, end})) return true;
      span.begin = end;
    }
    return false;
  }
  // Whether the text read so far is itself a word, which is then the span's first.
  bool ends_at(WordSpan span, size_t offset) const {
    return !span.empty() && words_[span.begin].size() == offset;
  }
  template <typename Test>
  bool any_character(Test test) const {
    for (uint32_t rank = 0; rank < size(); ++rank) {
      const std::string& word = (*this)[rank];
      for (size_t at = 0; at < word.size(); at += utf8_length(character_at(word, at))) {
        if (test(character_at(word, at))) return true;
      }
    }
    return false;
  }

 private:
  template <typename Test>
  uint32_t skip(WordSpan span, Test test) const {
    const auto first = words_.begin();
    return static_cast<uint32_t>(std::partition_point(first + span.begin, first + span.end, test) -
                                 first);
  }

  std::vector<std::string> words_;
};

}  // namespace constrain
