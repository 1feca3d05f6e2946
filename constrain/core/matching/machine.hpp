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
struct MachineState {};
using StatePointer = std::shared_ptr<const MachineState>;

// How much of a state goes into its key.
enum class Detail : uint8_t {
  kMask,    // What decides the mask without a limit, and its headroom.
  kEnding,  // What decides the cost after each token, and so the mask under any limit.
  kFuture   // What decides all later masks without a limit.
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

class Machine {
 public:
  virtual ~Machine() = default;

  virtual StatePointer start() const = 0;
  // Each returns null if the language does not go on so. The state need not `fit` any budget.
  virtual StatePointer after(const MachineState& state, std::string_view bytes) const = 0;
  // `first` says that the tokens begin the output. None is EOS.
  virtual StatePointer after_tokens(const MachineState& state, const Token* begin, const Token* end,
                                    bool first) const = 0;
  // Every byte that `after` may take is among these.
  virtual ByteSet candidates(const MachineState& state) const = 0;
  // For a byte that `after` refuses: the cap that may be to blame, or else the grammar.
  virtual Ban why_refused(const MachineState& state, uint8_t byte) const = 0;
  // Bytes that every ending has. It need not know them all.
  virtual ByteSet needed_bytes(const MachineState&) const { return {}; }
  // Whether some token may come next whatever its bytes are.
  virtual bool takes_whole_tokens(const MachineState&) const { return false; }
  // Whether some EOS token may come next, and whether this one may.
  virtual bool is_complete(const MachineState& state) const = 0;
  virtual bool takes_eos(const MachineState& state, Token) const { return is_complete(state); }
  // The bytes that the state does not share with earlier ones, where that grows with the text.
  virtual size_t own_bytes(const MachineState& state) const = 0;
  // Returns false, and the key is of no use, if the state is of a kind that is not cached.
  virtual bool describe(const MachineState& state, Detail detail, Key& key) const = 0;

  // Whether the state has an ending within the budget. This is the rule for allowing a token.
  virtual bool fits(const MachineState& state, Budget budget) const = 0;
  // That of the first ending found that is within the budget, or else of the cheapest. Its tokens
  // are `kUnbounded` if there is none.
  virtual Cost cost(const MachineState& state, Budget budget) const = 0;
  // No token leads to a cost above this plus the headroom of the state's mask.
  virtual Cost base_cost(const MachineState& state) const = 0;
  // The reserve for a whole document, where a grammar may embed it.
  virtual int64_t full_reserve() const { return 0; }
  // The innermost comes first.
  virtual OpenValues open_values(const MachineState& state) const = 0;
  // The tokens of an ending, no more than `cost` says. `first` is for the start of the output.
  virtual std::optional<std::vector<Token>> ending(const MachineState& state, bool first) const = 0;
  // The same for a state that is known to fit so many tokens, however much work that takes.
  virtual std::optional<std::vector<Token>> promised_ending(const MachineState& state, bool first,
                                                            int64_t) const {
    return ending(state, first);
  }
  // A valid text for error messages, whether or not the vocabulary can spell it.
  virtual std::optional<std::string> example() const = 0;

  // Writes the tokens after which the state `fits`, and EOS if it is complete.
  virtual MaskFacts fill(const MachineState& state, Budget budget, bool first,
                         MaskWriter& writer) const = 0;

  // Whether the work of some mask may run out.
  virtual bool may_run_out() const = 0;
  // Whether `fits` may take long.
  virtual bool may_search() const = 0;
  // Whether the vocabulary can write some ending of every state that `after` returns.
  virtual bool is_spellable() const = 0;
};

}  // namespace constrain
