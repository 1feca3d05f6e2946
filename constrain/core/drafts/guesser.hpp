// What a model is likely to write next in a JSON document, best first.
#pragma once

#include <memory>

#include "drafts/copier.hpp"
#include "drafts/cursor.hpp"

namespace constrain {

// The keys that a grammar's schemas declare, each as JSON.
class DeclaredKeys {
 public:
  using Keys = std::vector<std::string>;
  struct Place {
    uint64_t owner;
    const Keys* keys;
    size_t next;
  };

  // Each list comes with the key of the property or the definition that has it, or an empty one.
  explicit DeclaredKeys(std::vector<std::pair<std::string, Keys>> lists);
  DeclaredKeys(const DeclaredKeys&) = delete;

  // Where lists go on after that key, or else where those of that owner begin.
  const std::vector<Place>& after(uint64_t key, uint64_t owner) const;

 private:
  std::vector<std::pair<std::string, Keys>> lists_;
  std::unordered_map<uint64_t, std::vector<Place>> after_key_, by_owner_;
};

// Its own habits come from the prompt and the output. Where they say nothing, the shared ones may.
class Guesser : public Cursor::Listener {
 public:
  Guesser(std::shared_ptr<const DeclaredKeys> declared, std::string_view prompt);

  // From now on, it also learns from the other outputs that have these habits, and teaches them.
  void share(std::shared_ptr<Habits> habits);
  void read(std::string_view text, Cursor& cursor) { cursor.read(text, *this), copier_.add(text); }
  // Reads guesses, which use up the mentions that they copy, and teach nothing.
  void imagine(std::string_view text, Cursor& cursor);
  void forget_guesses();
  void guess(std::string_view text, const Cursor& cursor, Taker& taker);
  float chance(GuessKind kind, Spot spot) const;
  void score(GuessKind kind, bool is_right);

  void gap(const Cursor& before, std::string_view blanks) override;
  void key(Spot after, std::string_view text) override;
  void scalar(Spot spot, std::string_view text) override;

 private:
  // Each returns true once the taker needs no more.
  struct Turn;
  bool keys(const Turn& turn);
  bool values(const Turn& turn);
  bool punctuation(const Turn& turn, std::string_view blanks);
  // The rest of a whole lexeme, with the gap before it and without.
  bool offer(const Turn& turn, std::string_view gap, std::string_view lexeme, GuessKind kind);
  template <typename Visit>
  bool each_declared_key(const Cursor& cursor, Visit visit) const;

  std::string member_gap(const Turn& turn) const;
  std::string_view closing_gap(const Turn& turn) const;
  // The next that starts so, or else that start.
  std::string_view mentioned_number(std::string_view start) const;
  const Spacing& spacing() const;
  const std::string* next_key(Spot spot) const;
  const Habits::Value* last_value(Spot spot) const;

  std::shared_ptr<const DeclaredKeys> declared_;
  Copier copier_;
  Habits own_;
  std::shared_ptr<Habits> shared_;
  enum class Source : uint8_t { kPrompt, kOutput, kGuess } source_ = Source::kPrompt;
  std::pair<size_t, size_t> next_mentions_;  // As they were before the guesses.
  std::string joined_;                       // Room to put a guess together.
};

}  // namespace constrain
