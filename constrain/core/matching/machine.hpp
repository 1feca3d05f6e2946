// All that matchers and the cache of masks know of a language. A call stands for a whole token or
// a whole mask, never for a byte, so a machine's own loops are free of dispatch.
#pragma once

#include <optional>

#include "masks/mask.hpp"
#include "support/ban.hpp"
#include "support/key.hpp"
#include "support/small_vector.hpp"

namespace constrain {

// Each machine has its own kind of state. None changes once made, so matchers share them.
struct MachineState {
  size_t own_bytes =
      0;  // What it does not share with earlier ones, where that grows with the text.
};
using StatePointer = std::shared_ptr<const MachineState>;

// How much of a state goes into its key.
enum class Detail : uint8_t {
  kMask,    // What decides the mask without a limit, and its headroom.
  kEnding,  // What decides the cost after each token, and so the mask under any limit.
  kFuture,  // What decides all later masks without a limit.
  kAll      // What decides every answer about it and the states after it.
};

// A value that could go on and on, although others have to follow it. See `Reserve`.
struct OpenValue {
  static constexpr int64_t kText = -1;

  // Its depth, its place among its siblings, and the reserve that the later values would like.
  struct Identity {
    int64_t room, place, wanted;

    bool operator==(const Identity& other) const {
      return room == other.room && place == other.place && wanted == other.wanted;
    }
  } identity;
  int64_t members;  // Those that it has or may have for free, or else `kText`.
};
using OpenValues = SmallVector<OpenValue, 4>;

// What may follow a state.
struct Prospects {
  ByteSet candidates;               // Every byte that may come next is among these.
  ByteSet needed = {};              // Every ending has these. They need not be all that it has.
  bool takes_whole_tokens = false;  // Some token may come next whatever its bytes are.
};

class Machine {
 public:
  virtual ~Machine() = default;

  // Stepping. A state is null if the language does not go on so, and need not `fit` any budget.

  const StatePointer& start() const { return start_; }
  // Takes what it reads off the front of `bytes`. That is all of them, unless it must not
  // read past a state that is complete. Then it may stop after any byte.
  virtual StatePointer read(const MachineState& state, std::string_view& bytes,
                            bool stops_if_complete) const = 0;
  StatePointer after(const MachineState& state, std::string_view bytes) const {
    return read(state, bytes, false);
  }
  // `first` says that the tokens begin the output. None is EOS.
  virtual StatePointer after_tokens(const MachineState& state, const Token* begin, const Token* end,
                                    bool first) const = 0;
  // It may say no where stepping could take long, which only the state's mask can tell.
  virtual bool surely_refuses(const MachineState& state, Token token, bool first) const {
    return !after_tokens(state, &token, &token + 1, first);
  }
  // Whether this EOS token may come next, or without one, whether any may.
  virtual bool takes_eos(const MachineState& state, std::optional<Token> token) const = 0;
  bool is_complete(const MachineState& state) const { return takes_eos(state, std::nullopt); }

  // Questions about a state.

  virtual Prospects prospects(const MachineState& state) const = 0;
  ByteSet candidates(const MachineState& state) const { return prospects(state).candidates; }
  bool takes_whole_tokens(const MachineState& state) const {
    return takes_special_tokens_ && prospects(state).takes_whole_tokens;
  }
  // For a byte that `read` refuses: the cap that may be to blame, or else the grammar.
  virtual Ban why_refused(const MachineState& state, uint8_t byte) const = 0;
  // The innermost comes first.
  virtual OpenValues open_values(const MachineState& state) const = 0;

  // Endings.

  // Whether the state has an ending within the budget. This is the rule for allowing a token.
  virtual bool fits(const MachineState& state, Budget budget) const {
    const Cost found = cost(state, budget);
    return found.tokens < kUnbounded && budget.covers(found);
  }
  // That of the first ending found that is within the budget, or else of the cheapest. Its tokens
  // are `kUnbounded` if there is none.
  virtual Cost cost(const MachineState& state, Budget budget) const = 0;
  // The tokens of an ending, no more than `cost` says. `first` is for the start of the output.
  // Where the state is known to fit some `promised` tokens, no work is too much to find them.
  virtual std::optional<std::vector<Token>> ending(const MachineState& state, bool first,
                                                   std::optional<int64_t> promised = {}) const = 0;
  // A valid text for error messages, whether or not the vocabulary can spell it.
  virtual std::optional<std::string> example() const = 0;

  // Masks.

  // Returns false, and the key is of no use, if the state is of a kind that is not cached. Either
  // way, no token leads to a cost above `base` plus the headroom of the state's mask.
  virtual bool describe(const MachineState& state, Detail detail, Key& key,
                        Cost* base = nullptr) const = 0;
  // Writes the tokens after which the state `fits`, and EOS if it is complete.
  virtual MaskFacts fill(const MachineState& state, Budget budget, bool first,
                         MaskWriter& writer) const = 0;

  // Whether the work of some mask may run out.
  bool may_run_out() const { return may_run_out_; }
  // Whether `fits` may take long.
  bool may_search() const { return may_search_; }
  // Whether the vocabulary can write some ending of every state that stepping leads to.
  bool is_spellable() const { return is_spellable_; }
  // Whether it may take any token other than by its text.
  bool takes_special_tokens() const { return takes_special_tokens_; }
  // The reserve for a whole document, where a grammar may embed it.
  int64_t full_reserve() const { return full_reserve_; }

 protected:
  // A constructor sets the start, and those of the rest about which it knows better.
  StatePointer start_;
  bool may_run_out_ = true, may_search_ = true, is_spellable_ = false, takes_special_tokens_ = true;
  int64_t full_reserve_ = 0;
};

}  // namespace constrain
