// One request's way through a grammar.
//
// A token is allowed if the state after it has an ending that fits the tokens left. A cost counts
// the pieces of that ending apart, so at the very limit it can happen that no single token seems to
// fit although the ending does. The matcher then writes the ending out as a plan, and allows its
// next token. That is why a document always finishes in time.
//
// A plan is known to be valid, so it is followed to its end even if the machine cannot keep up, as
// when a wildly ambiguous grammar has more parses than it can hold.
#pragma once

#include "matching/reserve.hpp"
#include "matching/thought.hpp"

namespace constrain {

// Returns the bytes that every ending begins with, up to `most`, and moves the state past them.
std::string follow_forced(const Machine& machine, StatePointer& state, size_t most);

// Whether a value is open or due, so that the model may be on its way to one that is not allowed.
bool is_within_value(const Machine& machine, const MachineState& state);

class Matcher {
 public:
  // `limit` is the most tokens that the document may have, or `kUnbounded`. It has to be enough
  // for the grammar's cheapest output.
  Matcher(std::shared_ptr<const Grammar> grammar, int64_t limit, bool reserve);

  // Before the first token. The rules have only the tokens of the thought itself.
  void follow_thought(ThoughtRules rules);

  const Grammar& grammar() const { return *step_.grammar; }
  // Accepted tokens, EOS included.
  int64_t position() const { return step_.position; }
  bool is_complete() const {
    return is_terminated() || step_.has_ended_plan() || has_complete_state();
  }
  bool is_terminated() const { return step_.stops > 0; }

  // With `cached_only`, it returns false instead of doing anything slow.
  bool fill(uint32_t* words, bool ignore_limit, bool cached_only) const;
  // Whether `accept` may take long.
  bool may_be_slow() const;
  bool accept(int64_t token);
  // Takes the token if it is known to be allowed and where it leads. This is never slow.
  bool accept_if_known(int64_t token);
  void rollback(int64_t count);
  Ban why_banned(Token token) const;
  // Whether the last token ended in a digit of a value that cannot go on with a decimal point.
  bool lacks_point() const;
  // Null where the machine has no more say.
  StatePointer state() const { return is_at_end() || step_.has_only_plan ? nullptr : step_.state; }

  // False only if the limit is known to ban no token here, without further work.
  bool may_be_near_limit() const;
  // Whether the limit bans some token here.
  bool limit_binds() const;
  // False only if the mask is known to be whole, without further work.
  bool may_be_partial() const;
  // Whether this state's mask may lack valid tokens, because its work ran out or a search gave up.
  bool mask_is_partial() const;
  // How many tokens the cheapest ending would leave unused, if there is a limit.
  std::optional<int64_t> spare_tokens() const;
  // The tokens of the cheapest ending, and no fewer than those after the dearest next token.
  int64_t cost() const;
  int64_t dearest_next_cost() const { return grammar().dearest_next(request({})).tokens; }
  std::optional<std::vector<Token>> ending() const;

  // The bytes that every ending begins with.
  std::string forced_bytes() const;
  // Whether some token that begins with `text`, and is longer, may come next.
  bool allows_longer_than(std::string_view text) const;

 private:
  // What filling a state's mask brought to light. `accept` finds it out itself if it has to.
  struct Findings {
    FilledMask filled;
    std::shared_ptr<const Bits> partial;  // The mask, if no one budget accounts for it.
    Plan rescue;                          // The ending, if the mask would be empty.
  };
  struct Step {
    const Grammar* grammar;  // The matcher's own, or that of its thought.
    StatePointer state;
    StationPointer station;  // That of the state, if it has one. A checkpoint keeps none.
    std::shared_ptr<WrittenOnce<Findings>> findings;  // Forks share them. Null for a plain mask.
    std::shared_ptr<const Reserve> reserve;
    Thought thought;
    int64_t position = 0;
    int64_t stops = 0;  // How many of the tokens are EOS.
    // Tokens that are known to end in time. The next of them is always allowed.
    Plan plan;
    size_t followed = 0;
    bool has_only_plan = false;  // The state is an earlier one, and of no more use.

    bool has_ended_plan() const { return plan && followed == plan->size(); }
    std::optional<Token> planned() const {
      if (!plan || followed == plan->size()) return std::nullopt;
      return (*plan)[followed];
    }
  };

  // A rollback goes back to a checkpoint and takes the tokens since then again, so that a long
  // history is little more than its tokens. Checkpoints never change, so forks share them.
  static constexpr uint32_t kCheckpointTokens = 16;
  using Tokens = SmallVector<Token, kCheckpointTokens>;
  struct Checkpoint {
    ~Checkpoint();

    mutable std::shared_ptr<const Checkpoint> previous;
    Tokens since_previous;
    Step step;
  };
  void make_checkpoint();
  // For the present state. Returns whether it has changed.
  bool update_reserve();
  // Call this once all else is known of the present step.
  void begin_findings();
  // Whether the station's mask is known and whole, and no limit can change it.
  bool has_plain_mask() const;
  // Moves on by a token that is allowed. Without a state, only the plan is left.
  void advance(Token token, StatePointer state, StationPointer station, bool is_rescued);

  const Machine& machine() const { return grammar().machine(); }
  Budget budget() const;
  bool has_complete_state() const {
    return !step_.has_only_plan && machine().is_complete(*step_.state);
  }
  bool takes_eos(Token token) const {
    return is_terminated() || (step_.has_ended_plan() && !has_complete_state()) ||
           (!step_.has_only_plan && machine().takes_eos(*step_.state, token));
  }
  // Clears the words, and allows those.
  void write_eos(uint32_t* words) const;
  std::optional<FilledMask> fill_from_machine(uint32_t* words, Budget budget,
                                              bool cached_only) const;
  MaskRequest request(Budget budget) const {
    return {*step_.state, budget, position() == 0, step_.station.get()};
  }
  bool is_at_end() const { return is_terminated() || position() >= limit_; }
  // The first returns null where the second would have to fill the mask.
  const Findings* found() const;
  const Findings& findings() const;
  // Moves on by a token that is known to be allowed, all but the state. See `Thought::read`.
  std::optional<std::string_view> record(Token token);
  // Leaves no way to read the opener as the start of an answer. Returns whether it did.
  bool commit_to_thought(std::string_view begun);

  std::shared_ptr<const Grammar> grammar_;
  int64_t limit_;
  bool keeps_reserve_;
  std::shared_ptr<const ThoughtRules> thought_rules_;
  Step step_;
  std::shared_ptr<const Checkpoint> checkpoint_;
  Tokens since_checkpoint_;
};

}  // namespace constrain
