// The transition function. Masks, `accept` and searches all move through it and nothing else.
#pragma once

#include "json/members.hpp"
#include "tokens/spelling.hpp"

namespace constrain {

class Stepper {
 public:
  using Shapes = SmallVector<int32_t, 8>;

  Stepper(const Tables& tables, const TokenIndex& index)
      : tables(tables), index(index), speller(index, tables.quoted, tables.is_spellable) {}

  const Tables& tables;
  const TokenIndex& index;
  const Speller speller;
  // If set, gets every string that is compared with a memory or stored in one.
  std::vector<std::string>* log = nullptr;

  State start() const;
  // The state after the bracket of a container that stands alone, and may nest `room` deep.
  State opened(int32_t shape, int32_t room) const;

  // Each of these returns false, and leaves the state in no useful condition, if it cannot be done.
  bool step(State& state, uint8_t byte) const;
  bool step(State& state, std::string_view bytes) const {
    return has_only(bytes, [&](char byte) { return step(state, byte); });
  }
  // A style feeds a string its own way, whatever the tables say.
  bool step_string(State& state, uint8_t byte, Quoting quoted) const;
  bool end_number(State& state) const;
  bool end_string(State& state) const;
  // These end the open scalar as one that equals no other. What follows is the same for all such.
  bool end_anonymous_number(State& state, int32_t shape) const {
    return end_value(state, {shape}, std::string(kAnonymousNumber));
  }
  bool end_anonymous_string(State& state) const {
    state.decoder = {};
    if (state.keeps_text) state.text = kAnonymousString;
    return close_string(state);
  }
  bool begin_item(State& state) const;
  // Starts a number that has no byte yet.
  bool begin_number(State& state) const;
  // Starts a value of these shapes, which all begin alike, as if its quote or bracket was read.
  bool begin_value(State& state, const Shapes& shapes) const;
  // Calls `visit(begun)` with each scalar that can begin as a set's next item, until it says true.
  bool any_scalar_item(const State& state, const std::function<bool(const State&)>& visit) const;

  // Whether the document may end here.
  bool is_complete(const State& state) const;
  // Every byte that `step` may take is among these.
  ByteSet candidates(const State& state) const;
  std::string_view keyword_rest(const State& state) const {
    return tables.shapes[state.scanners[0].shape].keyword().substr(state.length);
  }
  // Whether a string that must differ may not be `text`, which is declared or already written.
  bool excluded(const State& state, const Scanner& scanner, std::string_view text) const {
    return tables.shapes[scanner.shape].words.contains(text) || state.frame->memory.contains(text);
  }
  // Whether such a string can still become one that is not excluded.
  bool has_unused_ending(const State& state, const Scanner& scanner) const;
  // A short way to make the text a number of the shape, and in a set one that is not yet an item.
  std::optional<std::string> number_ending(const Frame& frame, int32_t shape,
                                           std::string_view text) const;
  // Whether, where keys may run out, the rest of a token can depend on which key it closed.
  bool key_matters(const TextRule& rule) const {
    return !rule.endless() && (!rule.has_many_strings() || tables.survey->reopens_keys);
  }
  // A frame with one of the threads alone.
  std::shared_ptr<const Frame> only(const Frame& frame, size_t thread) const;
  // The first byte of each character that goes on with one of the words.
  ByteSet next_bytes(const Words& words, WordSpan span, size_t offset) const;

 private:
  bool step_gap(State& state, uint8_t byte) const;
  bool step_value(State& state, uint8_t byte) const;
  // `begin_value` for all the shapes of a kind that the value may have.
  bool begin_kind(State& state, Kind kind) const;
  bool step_number(State& state, uint8_t byte) const;
  bool advance(const State& state, Scanner& scanner, Decoder::Result result) const;
  // Whether one of these words may be the open string.
  bool any_word(const State& state, const Scanner& scanner, WordSpan span) const;
  bool words_may_continue(const State& state, const Scanner& scanner) const;

  // Drops the readings of a set's open item that can only repeat an earlier one.
  bool drop_repeats(State& state) const;
  void strike_off_item(Frame& frame, const State& state, const std::string& captured) const;

  // The part of `end_string` that follows once the scanners are known to accept the text.
  bool close_string(State& state) const;
  bool begin_key(State& state) const;
  bool end_key(State& state) const;
  bool end_container(State& state) const;
  // `inner` is the frame that closed, if the value is a container.
  bool end_value(State& state, const Shapes& shapes, std::string captured,
                 const Frame* inner = nullptr) const;
  bool enter(State& state, std::shared_ptr<Frame> frame, Phase phase) const;
  void assess(Frame& frame) const;
  void mark_searches(Frame& frame) const;
};

}  // namespace constrain
