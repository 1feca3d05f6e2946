// Special tokens that stand for their own names in a text, such as `<tool_call>`.
#pragma once

#include "tokens/splitter.hpp"

namespace constrain {

// A text with `kMarkerPlace` for each of some special tokens.
struct MarkedText {
  std::string text;
  std::vector<Token> markers;

  void append(const MarkedText& other) {
    text += other.text;
    markers.insert(markers.end(), other.markers.begin(), other.markers.end());
  }
};

class Markers {
 public:
  using Entry = std::pair<Token, std::string>;

  Markers() = default;
  explicit Markers(std::vector<Entry> entries) : entries_(std::move(entries)) {
    std::stable_sort(entries_.begin(), entries_.end(), [](const Entry& left, const Entry& right) {
      return left.second.size() > right.second.size();
    });
    for (const Entry& entry : entries_) first_bytes_.add(entry.second.at(0));
  }

  const std::vector<Entry>& entries() const { return entries_; }
  // Null for any other token.
  const std::string* name(Token token) const {
    const auto is_it = [&](const Entry& entry) { return entry.first == token; };
    const auto found = std::find_if(entries_.begin(), entries_.end(), is_it);
    return found == entries_.end() ? nullptr : &found->second;
  }

  // Adds the text, with a token in place of each name in it.
  void mark(std::string_view text, MarkedText& marked) const {
    if (entries_.empty()) return void(marked.text += text);
    while (!text.empty()) {
      const auto begins = [&](const Entry& entry) { return starts_with(text, entry.second); };
      const auto found = first_bytes_.has(text[0])
                             ? std::find_if(entries_.begin(), entries_.end(), begins)
                             : entries_.end();
      if (found == entries_.end()) {
        marked.text += text[0], text.remove_prefix(1);
      } else {
        marked.text += kMarkerPlace, marked.markers.push_back(found->first);
        text.remove_prefix(found->second.size());
      }
    }
  }
  // The reverse. A token that has no name here gives nothing.
  std::string spelled(const MarkedText& marked) const {
    std::string text;
    auto marker = marked.markers.begin();
    for (const char byte : marked.text) {
      if (byte != kMarkerPlace) {
        text += byte;
      } else if (const std::string* found = name(*marker++)) {
        text += *found;
      }
    }
    return text;
  }
  // Takes a name off the very end of the text, if one stands there.
  void cut_from(std::string& text) const {
    for (const auto& [token, name] : entries_) {
      const size_t start = text.size() - name.size();
      if (name.size() <= text.size() && text.compare(start, name.size(), name) == 0)
        return text.resize(start);
    }
  }

 private:
  std::vector<Entry> entries_;  // The longest names come first.
  ByteSet first_bytes_;
};

inline MarkedText text_of(const TokenIndex& index, const std::vector<Token>& tokens) {
  MarkedText marked;
  for (const Token token : tokens) {
    const auto& text = index.text(token, false);
    marked.text += text.value_or(std::string_view(&kMarkerPlace, 1));
    if (!text) marked.markers.push_back(token);
  }
  return marked;
}

}  // namespace constrain
