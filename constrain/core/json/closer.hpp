// The cheapest ending of a state that needs no search and has no open scalar.
//
// It writes the value that is due, then the members that the container still needs, its bracket,
// and so on down the stack. One piece of code serves both to count that ending and to write it out,
// so what was counted can always be written. When it only counts, it takes a value from its price,
// and a long row of members from their sum.
#pragma once

#include <map>

#include "json/stepper.hpp"

namespace constrain {

class Closer {
 public:
  explicit Closer(const Stepper& stepper)
      : counter(stepper.index, stepper.speller, stepper.tables.counts_bytes),
        stepper_(stepper),
        tables_(stepper.tables) {}

  Counter counter;

  // `actual` is the state that the document's bytes lead to. It may have more readings than
  // `state`, and knows which items a set really has.
  void add_ending(Piece& piece, const State& state, const State& actual);

  // The cheapest value of a node that nests at most `room` deep.
  void add_value(Piece& piece, int32_t node, int32_t room);
  // Puts the cheapest value of a shape together. Its price need only have the terms of its sums.
  void add_shape(Piece& piece, int32_t shape, int32_t room);
  // A member from its name on, with the `,"` of the next one if `is_followed`.
  Piece member(const Piece& like, std::string_view spelled_name, const Member& value, int32_t room,
               bool is_followed);

 private:
  // Where in its container an ending begins.
  enum class Place : uint8_t { kBeforeMember, kInMember, kAfterMember };
  struct Closing {
    std::shared_ptr<const Frame> frame;  // Keeps its address from being used again.
    const Thread* thread = nullptr;
    Piece piece;
  };

  void add_ending(Piece& piece, const State& state, const Thread& thread);
  void add_closing(Piece& piece, const Frame& frame, const Thread& thread, Place place);
  // The cheapest closing of a frame whose current member turns out to have this shape.
  const Closing& closing_after(const std::shared_ptr<const Frame>& frame, int32_t shape);

  void add_scalar(Piece& piece, const Shape& shape);
  void add_members(Piece& piece, const Frame& frame, const Thread& thread, Place place);
  void add_items(Piece& piece, const Frame& frame, const Thread& thread, Place place);
  void add_pool_items(Piece& piece, const Frame& frame, const Thread& thread, Place place);
  // The speller's, but a mask hears of each that was looked at.
  std::vector<std::string> unused_strings(const TextRule& rule, size_t count,
                                          const std::function<bool(const std::string&)>& is_used);
  std::string spelled(const TextRule& rule, const std::string& characters) const {
    return stepper_.speller.spell_ending(rule, {0, 0, {}}, characters);
  }

  const Stepper& stepper_;
  const Tables& tables_;
  const State* actual_ = nullptr;
  std::map<std::pair<const Frame*, int32_t>, Closing> closings_;
};

}  // namespace constrain
