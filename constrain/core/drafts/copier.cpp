#include "drafts/copier.hpp"

#include "support/characters.hpp"

namespace constrain {
namespace {

constexpr size_t kShortestMatch = 6;  // Fewer bytes recur by chance.
constexpr size_t kLongMatch = 20, kLongestMatch = 48, kLongestWord = 24;
// These bound the time of a guess, however long the prompt is.
constexpr size_t kMostEndings = 12, kMostWords = 400, kMostMentions = 256;
constexpr size_t kFewWords = 4;

size_t key_of_ending(std::string_view text, size_t end) {
  size_t key = 0;
  for (const char byte : text.substr(end - kShortestMatch, kShortestMatch))
    key = key * 131 + static_cast<uint8_t>(folded(byte));
  return key;
}

template <typename Test>
size_t skip(std::string_view text, size_t from, size_t most, Test test) {
  const size_t end = std::min(text.size(), from + most);
  while (from < end && test(text[from])) ++from;
  return from;
}

// A word with what leads up to it, or else one mark. None needs an escape in JSON.
std::string_view next_word(std::string_view text) {
  const auto is_plain = [](char byte) {
    return !is_word_byte(byte) && byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
  };
  const size_t start = skip(text, 0, 3, is_plain);
  const size_t end = skip(text, start, kLongestWord, is_word_byte);
  return text.substr(0, end > start ? end : start > 0 && text[0] != ' ');
}

// Without the commas between thousands. It moves `place` past the number.
std::string number_at(std::string_view text, size_t& place) {
  const auto digits_end = [&](size_t from) { return skip(text, from, text.size(), is_digit); };
  const size_t start = place;
  place = digits_end(place + 1);
  std::string number(text.substr(start, place - start));
  for (; text.substr(place, 1) == "," && digits_end(place + 1) == place + 4; place += 4)
    number += text.substr(place + 1, 3);
  if (text.substr(place, 1) == "." && digits_end(place + 1) > place + 1) {
    const size_t point = std::exchange(place, digits_end(place + 1));
    number += text.substr(point, place - point);
  }
  return number;
}

}  // namespace

void Mentions::use(std::string_view value) {
  size_t passed = 0;
  const bool is_found = each(kMostMentions, [&](const std::string& one) {
    return ++passed,
           starts_with(value, one) && skip(value, one.size(), 1, is_word_byte) == one.size();
  });
  if (is_found) next += passed;
}

void Copier::Lists::add(size_t key, size_t place) {
  uint32_t& head = heads[key % heads.size()];
  entries.push_back({static_cast<uint32_t>(place), head});
  head = static_cast<uint32_t>(entries.size() - 1);
}

Copier::Copier(std::string_view prompt)
    : prompt_size_(prompt.size()), endings_(prompt.size() + 1021) {
  add(prompt);
  find_names(prompt);
  for (size_t place = 0; place < prompt.size(); ++place) {
    if (place == 0 || !is_word_byte(prompt[place - 1]))
      words_.add(static_cast<uint8_t>(folded(prompt[place])), place);
  }
  for (size_t place = 0; place < prompt.size(); ++place) {
    const char before = place > 0 ? prompt[place - 1] : ' ';
    const size_t digit = place + (prompt[place] == '-');
    const bool is_joined = is_digit(before) || before == '_' || before == '.' ||
                           (is_letter(before) && static_cast<uint8_t>(before) < 0x80);
    if (!is_joined && digit < prompt.size() && is_digit(prompt[digit]))
      numbers.texts.push_back(number_at(prompt, place));
  }
}

void Copier::find_names(std::string_view prompt) {
  bool is_on_new_line = true;
  for (size_t place = 2; place < prompt.size(); ++place) {
    const char before = prompt[place - 1], earlier = prompt[place - 2];
    is_on_new_line |= before == '\n';
    const bool is_quoted = (before == '"' || before == '\'') && earlier == ' ';
    // A capital after another is the same name, and one after a full stop may be none.
    const bool is_name =
        before == ' ' && is_capital(prompt[place]) && (is_word_byte(earlier) || earlier == ',');
    const size_t end = skip(prompt, place, kLongestWord, is_word_byte);
    if (!(is_quoted || is_name) || end - place < 2) continue;
    // The request stands at the end of a prompt.
    if (std::exchange(is_on_new_line, false)) names.next = names.texts.size();
    names.texts.emplace_back(prompt.substr(place, end - place));
    place = is_quoted ? std::min(prompt.find(before, end), end + kLongestMatch) : end;
    while (!is_quoted && place + 1 < prompt.size() && prompt[place] == ' ' &&
           is_capital(prompt[place + 1]))
      place = skip(prompt, place + 1, kLongestWord, is_word_byte);
  }
}

void Copier::add(std::string_view text) {
  // A place counts once something follows it.
  for (indexed_ = std::max(indexed_, kShortestMatch); indexed_ < text.size(); ++indexed_)
    endings_.add(key_of_ending(text, indexed_), indexed_);
}

Copier::Match Copier::longest_match(std::string_view text, size_t most) const {
  Match best;
  if ((most = std::min({most, text.size(), kLongestMatch})) < kShortestMatch) return best;
  uint32_t entry = endings_.first(key_of_ending(text, text.size()));
  for (size_t tries = 0; entry != Lists::kEnd && tries < kMostEndings; ++tries) {
    const size_t end = endings_.entries[entry].place;
    size_t length = 0;
    while (length < std::min(most, end) &&
           folded(text[end - length - 1]) == folded(text[text.size() - length - 1])) {
      ++length;
    }
    if (length >= kShortestMatch && length > best.length) best = {end, length};
    entry = endings_.entries[entry].next;
  }
  return best;
}

Copier::Match Copier::whole_match(std::string_view text, size_t length) const {
  const std::string_view content = text.substr(text.size() - length);
  Match found;
  uint32_t entry = words_.first(static_cast<uint8_t>(folded(content[0])));
  for (size_t tries = 0; entry != Lists::kEnd && tries < kMostWords; ++tries) {
    const size_t start = words_.entries[entry].place;
    entry = words_.entries[entry].next;
    if (start + length > prompt_size_) continue;
    const std::string_view source = text.substr(start, length);
    if (source == content) return {start + length, length};
    const auto are_alike = [](char left, char right) { return folded(left) == folded(right); };
    if (!found.length && std::equal(source.begin(), source.end(), content.begin(), are_alike))
      found = {start + length, length};
  }
  return found;
}

void Copier::continue_text(std::string_view text, Taker& taker) const {
  const auto [end, length] = longest_match(text, text.size());
  if (length == 0) return;
  const size_t start = skip(text, end, kLongestWord, is_blank);
  const size_t stop = std::max(skip(text, start, kLongestWord, is_word_byte), start + 1);
  taker.offer(text.substr(end, stop - end),
              length > kLongMatch ? guesses::kLongCopy : guesses::kShortCopy);
}

void Copier::continue_string(std::string_view text, size_t size, Taker& taker) const {
  const std::string_view content = text.substr(text.size() - size);
  const Match whole = whole_match(text, size);
  // With the key before it, the start of a string may match that of an earlier item.
  const auto [end, length] = whole.length ? whole : longest_match(text, text.size());
  const bool is_short =
      size < kLongestMatch * 2 &&
      static_cast<size_t>(std::count(content.begin(), content.end(), ' ')) < kFewWords;
  const std::string_view word = length ? next_word(text.substr(end)) : "";
  if (word.empty()) {
    taker.offer("\"", length     ? guesses::kEndOfCopy
                      : is_short ? guesses::kEndOfWords
                                 : guesses::kEnd);
    return;
  }
  const char before = whole.length && end > size ? text[end - size - 1] : ' ';
  bool is_taken = false;
  if (is_word_byte(word[0]) && is_word_byte(content.back())) {
    is_taken = taker.offer(word, guesses::kRestOfWord);
  } else if (before == '"' || before == '\'' || before == '`') {
    is_taken =
        word[0] != before && taker.offer(word.substr(0, word.find(before)), guesses::kQuoted);
  } else if (word.size() > 1 && is_word_byte(word[1]) &&
             std::string_view("-/:@_.").find(word[0]) != word.npos) {
    is_taken = taker.offer(word, guesses::kJoinedWord);
  } else if (word[0] == ' ' && is_capital(word[1]) && is_capital(content[0])) {
    is_taken = taker.offer(word, guesses::kName);
  } else if (length > kLongMatch || (!whole.length && (!is_short || length > size))) {
    is_taken = taker.offer(word, length > kLongMatch ? guesses::kLongCopy : guesses::kShortCopy);
  }
  if (!is_taken && !taker.offer("\"", guesses::kEndOfCopy)) taker.offer(word, guesses::kShortCopy);
}

}  // namespace constrain
