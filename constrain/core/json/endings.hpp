// What a state costs: the tokens of the cheapest among a few ways to end it.
//
// A way has up to three parts. It ends the open scalar, through the stepper, so that the state
// after it knows what was used. If that state needs a search, the planner leads on to one that does
// not. From there the closer's arithmetic ends the document. Nothing here depends on the budget but
// when to stop looking, so a mask and `accept` agree, and a larger limit never allows less.
#pragma once

#include <unordered_set>

#include "json/bounds.hpp"
#include "json/closer.hpp"
#include "json/planner.hpp"

namespace constrain {

struct Way {
  // The end of the scalar: some bytes, letters that pad it to its minimum length, and its quote.
  std::string bytes;
  int64_t padding = 0;
  std::string_view quote;
  std::string_view searched;
  const State* stop = nullptr;  // Where the closer takes over.
  bool may_begin_with_space = false;
  std::optional<Piece> rest;  // What follows the scalar, once it is known.

  std::string text() const {
    return bytes + std::string(padding, 'a').append(quote).append(searched);
  }
};

class Endings {
 public:
  explicit Endings(const Stepper& stepper)
      : planner(stepper, false), stepper_(stepper), tables_(stepper.tables), closer_(stepper) {}

  Planner planner;

  // The cost that decides whether a state fits: a bound if the budget covers that, and otherwise
  // the first way that it covers, or else the cheapest. Nothing if no ending is found.
  std::optional<Cost> judge(const State& state, Budget budget);
  struct Written {
    std::string text;
    Way way;
  };
  // The cheapest way, with all of its text.
  std::optional<Written> written(const State& state, bool first);
  std::optional<std::vector<Token>> tokens(const State& state, bool first);

  // A mask judges many tokens of an open scalar by one way, in which only the scalar differs.
  // `closed` is the state after that scalar, and has to outlive the way.
  std::optional<Way> way_after(const State& open, const State& closed);
  // The same after a number that equals no other.
  const std::optional<Way>& way_after_new_number(const State& open, int32_t shape) {
    return new_number(open, shape).way;
  }
  // Gives the way the shortest ending from this place of the open string, if there is one.
  bool end_string(Way& way, const State& open, const TextRule& rule, const TextPlace& place) const;
  std::optional<Cost> cost(Way& way);
  // Enough for the way with any other scalar, besides the bytes of that. `kUnbounded` if no sum
  // tells.
  Cost bound(const Way& way) const;
  Cost bound(Way& way, bool is_close) {
    return is_close && is_spellable_ ? *cost(way) : bound(way);
  }

 private:
  using Visit = std::function<bool(Way&)>;
  struct NewNumber {
    std::shared_ptr<const Frame> frame;
    State closed;
    std::optional<Way> way;
    std::unordered_set<std::string> written;  // The numbers that the search wrote itself.
  };

  // Each calls `visit` with one way after another, until it says true.
  bool any_way(const State& state, const Visit& visit);
  bool any_way_by_arithmetic(const State& state, uint32_t scanner, const Visit& visit);
  bool any_way_by_search(const State& state, uint32_t scanner, const Visit& visit);
  // Nothing if these bytes lead to no way, and otherwise what `visit` says of it.
  std::optional<bool> try_ending(const State& state, uint32_t scanner, const std::string& bytes,
                                 const Visit& visit);
  bool pads(const State& open, const TextRule& rule, const TextPlace& place) const;
  NewNumber& new_number(const State& open, int32_t shape);
  int64_t split(const Way& way, const std::string& text, bool first);

  const Stepper& stepper_;
  const Tables& tables_;
  const bool is_spellable_ = stepper_.speller.is_spellable();
  Closer closer_;
  Splitter splitter_{stepper_.index};
  std::map<std::pair<const Frame*, int32_t>, NewNumber> new_numbers_;
};

}  // namespace constrain
