#include "matching/matcher.hpp"

#include <nanobind/ndarray.h>

#include "bindings/bindings.hpp"
#include "matching/canonical.hpp"

namespace constrain {
namespace {

// The rows of a caller's mask.
class MaskRows {
 public:
  explicit MaskRows(nb::handle mask) {
    // NumPy arrays have the buffer protocol, which is several times quicker than DLPack.
    if (PyObject_CheckBuffer(mask.ptr())) {
      if (PyObject_GetBuffer(mask.ptr(), &buffer_, PyBUF_RECORDS) != 0) {
        PyErr_Clear();
        throw nb::value_error("the mask must be a writable array of int32");
      }
      const std::string_view format = buffer_.format;
      const bool is_int32 = buffer_.itemsize == 4 && (format == "i" || format == "l");
      describe(buffer_.buf, buffer_.ndim, is_int32, [&](int axis) {
        return std::pair<int64_t, int64_t>{buffer_.shape[axis], buffer_.strides[axis]};
      });
    } else if (nb::try_cast(mask, tensor_, false)) {
      describe(tensor_.data(), static_cast<int>(tensor_.ndim()),
               tensor_.dtype() == nb::dtype<int32_t>(), [&](int axis) {
                 return std::pair<int64_t, int64_t>{tensor_.shape(axis), 4 * tensor_.stride(axis)};
               });
    } else {
      throw nb::type_error("the mask must be a NumPy array or a CPU tensor; see allocate_mask");
    }
  }

  int64_t rows() const { return rows_; }
  size_t width() const { return width_; }

  // Returns the row's first `words` words, and zeroes the rest.
  uint32_t* row(int64_t index, size_t words) const {
    if (index < 0 || index >= rows_) {
      throw nb::index_error(
          ("row " + std::to_string(index) + " is not among the mask's " + std::to_string(rows_))
              .c_str());
    }
    if (width_ < words) {
      throw std::invalid_argument("the mask has " + std::to_string(width_) +
                                  " words a row, but the vocabulary needs " +
                                  std::to_string(words));
    }
    auto* first = reinterpret_cast<uint32_t*>(data_ + index * row_stride_);
    std::fill(first + words, first + width_, 0);
    return first;
  }

 private:
  struct Buffer : Py_buffer {
    Buffer() { obj = nullptr; }
    ~Buffer() { PyBuffer_Release(this); }
  };

  template <typename Axis>
  void describe(void* data, int dimensions, bool is_int32, Axis axis) {
    if (!is_int32) throw nb::type_error("the mask must hold int32; see allocate_mask");
    if (dimensions != 1 && dimensions != 2) {
      throw nb::value_error("the mask must have the shape (rows, words); see allocate_mask");
    }
    data_ = static_cast<char*>(data);
    if (dimensions == 2) std::tie(rows_, row_stride_) = axis(0);
    const auto [width, stride] = axis(dimensions - 1);
    width_ = width;
    if ((width > 1 && stride != 4) || (reinterpret_cast<uintptr_t>(data) | row_stride_) % 4 != 0) {
      throw nb::value_error("each row of the mask must be contiguous and aligned");
    }
  }

  Buffer buffer_;
  nb::ndarray<nb::device::cpu> tensor_;
  char* data_ = nullptr;
  int64_t rows_ = 1, row_stride_ = 0;
  size_t width_ = 0;
};

// A matcher belongs to one thread at a time. Slow work runs on a copy, which is cheap, so that even
// a matcher that is misused is only ever changed under the GIL.
void fill_mask(const Matcher& self, nb::handle mask, int64_t row, bool ignore_limit) {
  const MaskRows rows(mask);
  uint32_t* words = rows.row(row, self.grammar().index().mask_words());
  if (self.fill(words, ignore_limit, true)) return;
  const Matcher copy = self;
  const nb::gil_scoped_release released;
  copy.fill(words, ignore_limit, false);
}

bool accept(Matcher& self, nb::handle token) {
  // NumPy integers and one-element tensors are token ids too.
  const Py_ssize_t number = PyNumber_AsSsize_t(token.ptr(), nullptr);
  if (number == -1 && PyErr_Occurred()) throw nb::python_error();
  if (self.accept_if_known(number)) return true;
  if (!self.may_be_slow()) return self.accept(number);
  Matcher copy = self;
  bool accepted = false;
  {
    const nb::gil_scoped_release released;
    accepted = copy.accept(number);
  }
  self = std::move(copy);
  return accepted;
}

int64_t count_valid(Matcher copy, const nb::iterable& draft) {
  int64_t count = 0;
  for (const nb::handle token : draft) {
    if (!accept(copy, token)) break;
    ++count;
  }
  return count;
}

Ban why_banned(Matcher copy, Token token) {
  std::optional<nb::gil_scoped_release> released;
  if (copy.may_be_slow()) released.emplace();
  return copy.why_banned(token);
}

// Calls a method that may have to build a mask or to search.
template <auto method>
auto without_gil(const Matcher& self) {
  const Matcher copy = self;
  const nb::gil_scoped_release released;
  return (copy.*method)();
}

void fill_masks(const nb::iterable& matchers, nb::handle mask) {
  struct Row {
    std::optional<Matcher> copy;
    uint32_t* words;
  };
  const MaskRows rows(mask);
  std::vector<Row> work;
  size_t tokens = 0;
  for (const nb::handle one : matchers) {
    std::optional<Matcher> copy;
    if (!one.is_none()) {
      if (!nb::isinstance<Matcher>(one)) throw nb::type_error("expected a Matcher or None");
      copy = nb::cast<const Matcher&>(one);
      tokens = std::max(tokens, copy->grammar().index().size());
    }
    const size_t width = copy ? copy->grammar().index().mask_words() : rows.width();
    uint32_t* const words = rows.row(static_cast<int64_t>(work.size()), width);
    work.push_back({std::move(copy), words});
  }
  // Without a matcher to tell the vocabulary's size, padding cannot be told from tokens.
  if (tokens == 0) tokens = 32 * rows.width();
  const nb::gil_scoped_release released;
  for (Row& row : work) {
    if (row.copy) {
      row.copy->fill(row.words, false, false);
      continue;
    }
    std::fill(row.words, row.words + tokens / 32, UINT32_MAX);
    std::fill(row.words + tokens / 32, row.words + rows.width(), 0);
    if (tokens % 32 != 0) row.words[tokens / 32] = (uint32_t{1} << tokens % 32) - 1;
  }
}

// `cut(matcher, text, first)` gives the tokenizer's tokens.
std::shared_ptr<const OddTokens> odd_tokens(nb::handle object, const nb::callable& cut) {
  const Matcher matcher = nb::cast<const Matcher&>(object);
  const Grammar& grammar = matcher.grammar();
  const bool first = matcher.position() == 0 && grammar.index().first_differs();
  if (!matcher.state()) return nullptr;
  Key key;
  key.add(first);
  const bool has_key = grammar.machine().describe(*matcher.state(), Detail::kMask, key);
  if (auto known = has_key ? grammar.odd_tokens().find<OddTokens>(key) : nullptr) return known;

  std::optional<nb::gil_scoped_release> released;
  if (grammar.machine().may_run_out()) released.emplace();
  const Branches branches(grammar, *matcher.state(), first);
  released.reset();
  std::vector<std::vector<Token>> cuts;
  for (const Branches::Branch& branch : branches.all()) {
    Key text;
    text.add(first), text.add_text(branch.text);
    auto tokens = grammar.lexicon().cuts.find<std::vector<Token>>(text);
    if (!tokens) {
      const nb::bytes data(branch.text.data(), branch.text.size());
      tokens = std::make_shared<const std::vector<Token>>(
          nb::cast<std::vector<Token>>(cut(object, data, first)));
      grammar.lexicon().cuts.store(text, tokens, sizeof(Token) * tokens->size());
    }
    cuts.push_back(*tokens);
  }
  const auto found = std::make_shared<const OddTokens>(branches.odd_tokens(cuts));
  const size_t bytes =
      sizeof(OddTokens) + sizeof(Token) * (found->needless.size() + found->deciding.size() +
                                           found->own.size() + 2 * found->other_cases.size());
  if (has_key) grammar.odd_tokens().store(key, found, bytes);
  return found;
}

// Returns what only the scores can settle, each with its row: the deciding tokens, and the banned
// tokens that are other cases of allowed ones.
auto remove_odd_tokens(const nb::iterable& matchers, nb::handle mask, const nb::callable& cut) {
  const MaskRows rows(mask);
  std::vector<std::pair<int64_t, Token>> left;
  std::vector<std::tuple<int64_t, Token, Token>> cases;
  int64_t row = -1;
  for (const nb::handle one : matchers) {
    ++row;
    const auto found = one.is_none() ? nullptr : odd_tokens(one, cut);
    if (!found) continue;
    uint32_t* words = rows.row(row, nb::cast<const Matcher&>(one).grammar().index().mask_words());
    if (!found->can_be_spared(words)) continue;
    for (const Token token : found->needless) clear_bit(words, token);
    for (const Token token : found->deciding) left.emplace_back(row, token);
    for (const auto& [token, other] : found->other_cases) {
      if (!has_bit(words, other)) cases.emplace_back(row, token, other);
    }
  }
  return std::pair(left, cases);
}

}  // namespace

void bind_matcher(nb::module_& module) {
  nb::enum_<Ban>(module, "Ban")
      .value("NONE", Ban::kNone)
      .value("GRAMMAR", Ban::kGrammar)
      .value("VALUE", Ban::kValue)
      .value("LIMIT", Ban::kLimit)
      .value("RESERVE", Ban::kReserve)
      .value("DIGITS", Ban::kDigits)
      .value("FRACTION", Ban::kFraction)
      .value("DEPTH", Ban::kDepth)
      .value("WORK", Ban::kWork);

  nb::class_<Matcher>(module, "Matcher")
      .def("__init__", [](Matcher* self, const Shared<const Grammar>& grammar, int64_t limit,
                          bool reserve) { new (self) Matcher(grammar.value, limit, reserve); })
      .def(nb::init<const Matcher&>())
      .def("fill_mask", &fill_mask, "mask"_a, "row"_a = 0, nb::kw_only(), "ignore_limit"_a = false,
           "Overwrite one row of an int32 NumPy array or CPU tensor with the allowed "
           "tokens.\n\nWith `ignore_limit`, those that would be allowed without a token limit.")
      .def("accept", &accept, "token"_a,
           "Take a token if its bit is set. Otherwise return False and change nothing.")
      .def("count_valid", &count_valid, "draft"_a,
           "How many of the tokens `accept` would take in a row. The state does not change.")
      .def("rollback", &Matcher::rollback, "n"_a = 1,
           "Undo the last `n` accepted tokens, EOS included.")
      .def(
          "reset", [](Matcher& self) { self.rollback(self.position()); }, "Go back to the start.")
      .def_prop_ro("is_complete", &Matcher::is_complete, "Whether EOS is allowed.")
      .def_prop_ro("is_terminated", &Matcher::is_terminated, "Whether EOS was accepted.")
      .def_prop_ro(
          "limit_binds",
          [](const Matcher& self) {
            return self.may_be_near_limit() && without_gil<&Matcher::limit_binds>(self);
          },
          "Whether the token limit bans some token here. Far from the limit, this is a lookup.")
      .def_prop_ro(
          "spare_tokens", &without_gil<&Matcher::spare_tokens>,
          "How many tokens the cheapest ending would leave unused, or None without a limit.")
      .def_prop_ro(
          "mask_is_partial",
          [](const Matcher& self) {
            return self.may_be_partial() && without_gil<&Matcher::mask_is_partial>(self);
          },
          "Whether this mask may lack valid tokens, because its work ran out or a search gave up.")
      .def("_forced_bytes",
           [](const Matcher& self) {
             const std::string forced = self.forced_bytes();
             return nb::bytes(forced.data(), forced.size());
           })
      .def("_allows_longer_than",
           [](const Matcher& self, const nb::bytes& text) {
             return self.allows_longer_than({text.c_str(), text.size()});
           })
      .def("_why_banned", &why_banned)
      .def("_is_within_value",
           [](const Matcher& self) {
             return self.state() && is_within_value(self.grammar().machine(), *self.state());
           })
      .def("_is_at_start", [](const Matcher& self) { return self.position() == 0; })
      .def("_lacks_point", &Matcher::lacks_point)
      .def(
          "_follow_thought",
          [](Matcher& self, std::string opener, std::string closer, bool is_open,
             bool has_other_messages, std::vector<Markers::Entry> markers, int64_t tokens,
             int64_t latest_end, const Shared<const Grammar>* within) {
            self.follow_thought({std::move(opener), std::move(closer), is_open, has_other_messages,
                                 Markers(std::move(markers)), tokens, latest_end,
                                 within ? within->value : nullptr});
          },
          "opener"_a, "closer"_a, "is_open"_a, "has_other_messages"_a, "markers"_a, "tokens"_a,
          "latest_end"_a, "within"_a.none())
      .def("_cost", &Matcher::cost)
      .def("_dearest_next_cost", &Matcher::dearest_next_cost)
      .def("_ending", &Matcher::ending);
  module.def("fill_masks", &fill_masks, "matchers"_a, "mask"_a);
  module.def("remove_odd_tokens", &remove_odd_tokens);
}

}  // namespace constrain
